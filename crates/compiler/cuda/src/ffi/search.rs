//! Where the libraries are.

use std::env;
use std::error::Error;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use libloading::Library;
use tensorkiln_error::{Result, unsupported};

pub(super) const OLDEST_CUDA: u32 = 12;

/// Folders in which to look for NVIDIA's libraries.
#[derive(Clone, Debug)]
pub struct Search {
    folders: Vec<PathBuf>,
    /// Whether the system's loader is asked too. For the driver it always is.
    asks_loader: bool,
}

/// A library, in the versions that will do, the best first.
pub(super) struct Wanted {
    pub name: &'static str,
    pub files: Vec<String>,
    /// The package on PyPI. The driver has none.
    pub wheel: Option<String>,
}

impl Wanted {
    /// One that comes with CUDA, in any of these major versions.
    pub fn of_toolkit(name: &'static str, file: &str, wheel: &str, versions: RangeInclusive<u32>) -> Self {
        let newest = *versions.end();
        let files = versions.rev().map(|major| format!("{file}.so.{major}")).collect();
        Self { name, files, wheel: Some(if newest == 12 { format!("{wheel}-cu12") } else { wheel.into() }) }
    }
}

impl Search {
    pub const VARIABLE: &str = "TENSORKILN_CUDA_PATH";

    pub fn only(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { folders: folders.into_iter().collect(), asks_loader: false }
    }

    /// The folders in [`Self::VARIABLE`] if that is set, and otherwise wheels, the toolkit and the system.
    ///
    /// Wheels come first. Python's other users of CUDA load those, and a process has one library of each name.
    pub fn from_environment() -> Self {
        if let Some(folders) = env::var_os(Self::VARIABLE).filter(|folders| !folders.is_empty()) {
            return Self::only(env::split_paths(&folders));
        }
        let wheels = python_sites().into_iter().flat_map(|site| children(&site.join("nvidia")));
        let toolkits =
            ["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(paths_in).chain(["/usr/local/cuda".into()]);
        let folders = wheels.chain(paths_in("CONDA_PREFIX")).map(|root| root.join("lib"));
        Self {
            folders: folders.chain(toolkits.map(|root| root.join("lib64"))).unique().collect(),
            asks_loader: true,
        }
    }

    /// Loads the driver where `cudarc` finds it by name. Its functions panic without one.
    pub(crate) fn load_driver(&self) -> Result<()> {
        self.load(&Wanted { name: "NVIDIA's driver", files: vec!["libcuda.so.1".into()], wheel: None })?;
        // SAFETY: as in `open`.
        let is_present = unsafe { cudarc::driver::sys::is_culib_present() };
        is_present
            .then_some(())
            .ok_or_else(|| unsupported!("the libcuda.so.1 that was found is another library"))
    }

    /// The library stays loaded for good.
    pub(super) fn load(&self, wanted: &Wanted) -> Result<&'static Library> {
        let mut problem = None;
        for file in &wanted.files {
            let found = self.folders.iter().map(|folder| folder.join(file)).filter(|path| path.exists());
            let by_name = (self.asks_loader || wanted.wheel.is_none()).then(|| PathBuf::from(file));
            for path in found.chain(by_name) {
                load_companions(&path);
                match open(&path) {
                    Ok(library) => {
                        tracing::debug!("loaded {} from {}", wanted.name, path.display());
                        return Ok(library);
                    }
                    Err(error) => _ = problem.get_or_insert(error.source().unwrap_or(&error).to_string()),
                }
            }
        }
        let remedy = match &wanted.wheel {
            Some(wheel) => format!("run `pip install {wheel}`, or put its folder in {}", Self::VARIABLE),
            None => {
                "install it from NVIDIA or with the system's packages, and give a container its GPU".into()
            }
        };
        let error = unsupported!(
            "device cuda needs {} ({}); {remedy}",
            wanted.name,
            wanted.files.iter().format(" or ")
        );
        Err(problem.into_iter().fold(error, |error, problem| error.note("cause", problem)))
    }
}

fn open(path: &Path) -> Result<&'static Library, libloading::Error> {
    // SAFETY: this runs the library's initialisers. It is NVIDIA's, from where the user keeps such libraries.
    unsafe { Library::new(path) }.map(|library| &*Box::leak(Box::new(library)))
}

/// NVRTC opens its built-in functions by name, and not every wheel tells the loader where they are.
fn load_companions(library: &Path) {
    let is_named =
        |path: &Path, start| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
    if let Some(folder) = library.parent().filter(|_| is_named(library, "libnvrtc.so")) {
        children(folder)
            .iter()
            .filter(|path| is_named(path, "libnvrtc-builtins.so."))
            .for_each(|path| _ = open(path));
    }
}

/// The folders of Python packages: those that this process has loaded code from, and those of nearby environments.
fn python_sites() -> Vec<PathBuf> {
    const NAMES: [&str; 2] = ["site-packages", "dist-packages"];
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let in_use = mappings.lines().filter_map(|line| {
        let site = Path::new(&line[line.find('/')?..])
            .ancestors()
            .find(|it| NAMES.iter().any(|name| it.ends_with(name)));
        site.map(Path::to_owned)
    });
    let commands = env::current_exe().ok().and_then(|path| path.parent().map(Path::to_owned));
    let commands =
        commands.into_iter().chain(paths_in("PATH")).filter_map(|folder| folder.parent().map(Path::to_owned));
    let prefixes = paths_in("VIRTUAL_ENV")
        .into_iter()
        .chain(commands)
        .chain(env::home_dir().map(|home| home.join(".local")));
    let pythons = prefixes.unique().flat_map(|prefix| children(&prefix.join("lib")));
    let pythons = pythons
        .filter(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python3")));
    let nearby = pythons.flat_map(|python| NAMES.map(|name| python.join(name)));
    in_use.chain(paths_in("PYTHONPATH")).chain(nearby).unique().collect()
}

/// Only absolute ones, so that no code is loaded from wherever the process happens to run.
fn paths_in(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).filter(|path| path.is_absolute()).collect()
}

fn children(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).sorted().collect()
}

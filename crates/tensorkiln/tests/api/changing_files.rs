//! Whatever happens to its files, a model gives its own answers or a clear error.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use itertools::iproduct;
use tempfile::TempDir;
use tensorkiln::{Device, Model, Options, Result, Tensor};
use tensorkiln_graph::{message_type, text_to_binary, write_checkpoint};

use crate::assert_fails;

const CHANGED: &str = "has changed since the model was loaded";
const SIZE: usize = 272;

const FLOAT: &str = "attr { key: 'T' value { type: DT_FLOAT } }";

/// Small integers, so that every sum is exact.
fn numbers(dims: &[usize], version: usize) -> Tensor {
    let len = dims.iter().product();
    Tensor::new(dims, Vec::from_iter((0..len).map(|i: usize| ((i * i / 7 + version) % 5) as f32))).unwrap()
}

/// A weight that is used in each way that reads it differently.
fn graph(weight: &str) -> String {
    let input = |name: &str, dtype: &str| {
        format!(
            "node {{ name: '{name}' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: {dtype} }} }} }}"
        )
    };
    let (x, i) = (input("x", "DT_FLOAT"), input("i", "DT_INT32"));
    format!(
        "{x} {i} node {{ name: 'w' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} {weight} }}
        node {{ name: 'packed' op: 'MatMul' input: ['x', 'w'] {FLOAT} }}
        node {{ name: 'squared' op: 'Square' input: 'w' {FLOAT} }}
        node {{ name: 'derived' op: 'MatMul' input: ['x', 'squared'] {FLOAT} }}
        node {{ name: 'in_place' op: 'Add' input: ['x', 'w'] {FLOAT} }}
        node {{ name: 'itself' op: 'Identity' input: 'w' {FLOAT} }}
        node {{ name: 'gathered' op: 'Gather' input: ['w', 'i']
            attr {{ key: 'Tparams' value {{ type: DT_FLOAT }} }} attr {{ key: 'Tindices' value {{ type: DT_INT32 }} }} }}"
    )
}

const USES: [&str; 5] = ["packed", "derived", "in_place", "itself", "gathered"];

fn answer(model: &Model, fetch: &str, row: i32) -> Result<Tensor> {
    let feeds = [("x", numbers(&[1, SIZE], 0)), ("i", Tensor::new(&[1], [row])?)];
    Ok(model.run(&[fetch], &feeds, &[])?.remove(0))
}

struct Stored {
    _folder: TempDir,
    path: PathBuf,
    /// The file that holds the weight.
    data: PathBuf,
}

impl Stored {
    fn with_checkpoint(version: usize) -> Self {
        let (folder, shape) = (tempfile::tempdir().unwrap(), format!("dim {{ size: {SIZE} }}").repeat(2));
        let variable = format!("op: 'VariableV2' attr {{ key: 'shape' value {{ shape {{ {shape} }} }} }}");
        let [path, data] = ["m.meta", "m.data-00000-of-00001"].map(|name| folder.path().join(name));
        fs::write(&path, format!("graph_def {{ {} }}", graph(&variable))).unwrap();
        let values = numbers(&[SIZE, SIZE], version).as_slice::<f32>().unwrap().to_vec();
        let weight = tensorkiln_tensor::Tensor::from_vec(&[SIZE, SIZE], values).unwrap();
        let tensors = BTreeMap::from([("w".to_owned(), weight)]);
        write_checkpoint(&folder.path().join("m"), &tensors, tensorkiln_limits::Budget::UNLIMITED).unwrap();
        Self { _folder: folder, path, data }
    }

    fn frozen(version: usize) -> Self {
        let weight = numbers(&[SIZE, SIZE], version);
        let content: String = weight.as_bytes().unwrap().iter().map(|byte| format!("\\{byte:o}")).collect();
        let shape = format!("dim {{ size: {SIZE} }}").repeat(2);
        let tensor = format!("dtype: DT_FLOAT tensor_shape {{ {shape} }} tensor_content: '{content}'");
        let text = graph(&format!("op: 'Const' attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }}"));
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m.pb");
        fs::write(&path, text_to_binary(text.as_bytes(), message_type("GraphDef")).unwrap()).unwrap();
        Self { _folder: folder, data: path.clone(), path }
    }

    fn load(&self, options: &Options) -> Model {
        Model::load_with(&self.path, options).unwrap()
    }
}

/// What the first version answers, worked out here.
fn expected(fetch: &str, row: usize) -> Result<Tensor> {
    let (x, w) = (numbers(&[SIZE], 0), numbers(&[SIZE, SIZE], 0));
    let (x, w) = (x.as_slice::<f32>()?, w.as_slice::<f32>()?);
    let product = |power| (0..SIZE).map(move |j| (0..SIZE).map(|k| x[k] * w[k * SIZE + j].powi(power)).sum());
    match fetch {
        "packed" => Tensor::new(&[1, SIZE], Vec::<f32>::from_iter(product(1))),
        "derived" => Tensor::new(&[1, SIZE], Vec::<f32>::from_iter(product(2))),
        "in_place" => {
            Tensor::new(&[SIZE, SIZE], Vec::from_iter(w.iter().zip(x.iter().cycle()).map(|(w, x)| w + x)))
        }
        "itself" => Tensor::new(&[SIZE, SIZE], w),
        _ => Tensor::new(&[1, SIZE], &w[row * SIZE..][..SIZE]),
    }
}

#[test]
fn a_weight_that_is_overwritten_before_its_first_use_is_an_error() {
    let other = fs::read(&Stored::with_checkpoint(1).data).unwrap();
    for (device, contents) in iproduct!([Device::Cpu, Device::Interpreter], [&other[..], &[]]) {
        let stored = Stored::with_checkpoint(0);
        let model = stored.load(&Options::new().device(device));
        fs::write(&stored.data, contents).unwrap();
        USES.iter().for_each(|fetch| assert_fails(answer(&model, fetch, 100), CHANGED));
    }
}

#[test]
fn what_a_model_has_used_outlives_its_file_and_no_more_was_kept() {
    for fetch in USES {
        let stored = Stored::with_checkpoint(0);
        let model = stored.load(&Options::new());
        // Some programs are only compiled once they recur.
        (0..4).for_each(|_| assert_eq!(answer(&model, fetch, 100), expected(fetch, 100), "{fetch}"));
        fs::write(&stored.data, []).unwrap();
        assert_eq!(answer(&model, fetch, 100), expected(fetch, 100), "{fetch}");
        match fetch {
            "in_place" | "itself" => assert_eq!(answer(&model, "gathered", 200), expected("gathered", 200)),
            _ => assert_fails(answer(&model, "gathered", 200), CHANGED),
        }
    }
}

#[test]
fn frozen_and_preloaded_models_never_read_their_files_again() {
    for (stored, preload) in [(Stored::frozen(0), false), (Stored::with_checkpoint(0), true)] {
        let model = stored.load(&Options::new().preload(preload));
        fs::write(&stored.data, vec![1; 1000]).unwrap();
        fs::write(&stored.path, []).unwrap();
        USES.iter().for_each(|fetch| assert_eq!(answer(&model, fetch, 9), expected(fetch, 9), "{fetch}"));
    }
}

#[test]
fn deleting_files_and_saving_over_them_are_harmless() {
    let stored = Stored::with_checkpoint(0);
    let model = stored.load(&Options::new());
    model.save_checkpoint(stored.path.with_extension("")).unwrap();
    let reloaded = stored.load(&Options::new());
    drop(stored);
    for (model, fetch) in iproduct!([model, reloaded], USES) {
        assert_eq!(answer(&model, fetch, 9), expected(fetch, 9), "{fetch}");
    }
}

#[test]
fn a_save_that_cannot_read_a_weight_keeps_the_older_checkpoint() {
    let (stored, older) = (Stored::with_checkpoint(1), Stored::with_checkpoint(0));
    let model = stored.load(&Options::new());
    fs::write(&stored.data, []).unwrap();
    assert_fails(model.save_checkpoint(older.path.with_extension("")), CHANGED);
    assert_eq!(answer(&older.load(&Options::new()), "itself", 0), expected("itself", 0));
}

#[test]
fn a_file_that_keeps_changing_during_calls_gives_no_wrong_answer() {
    let stored = Stored::with_checkpoint(0);
    let versions = [&stored, &Stored::with_checkpoint(1)].map(|stored| fs::read(&stored.data).unwrap());
    let models = Vec::from_iter((0..20).map(|_| stored.load(&Options::new())));
    let is_done = AtomicBool::new(false);
    let answers = std::thread::scope(|scope| {
        let versions = versions.iter().cycle().take_while(|_| !is_done.load(Relaxed));
        scope.spawn(|| versions.for_each(|version| fs::write(&stored.data, version).unwrap()));
        let calls =
            models.iter().zip(USES.iter().cycle()).map(|(model, fetch)| (fetch, answer(model, fetch, 9)));
        (calls.collect::<Vec<_>>(), is_done.store(true, Relaxed)).0
    });
    for (fetch, answer) in answers {
        match answer {
            Ok(_) => assert_eq!(answer, expected(fetch, 9), "{fetch}"),
            Err(_) => assert_fails(answer, CHANGED),
        }
    }
}

/// `named` reads the file `name`, and `fed` reads the file that it is given.
const READER: &str = "
    node { name: 'name' op: 'Const' attr { key: 'dtype' value { type: DT_STRING } }
        attr { key: 'value' value { tensor { dtype: DT_STRING string_val: 'name' } } } }
    node { name: 'named' op: 'ReadFile' input: 'name' }
    node { name: 'path' op: 'Placeholder' attr { key: 'dtype' value { type: DT_STRING } } }
    node { name: 'fed' op: 'ReadFile' input: 'path' }";

fn read(model: &Model, fetch: &str, path: &str) -> Result<Vec<u8>> {
    let contents = model.run(&[fetch], &[("path", Tensor::from_strings(&[], [path])?)], &[])?;
    Ok(contents[0].strings()?.flatten().copied().collect())
}

fn write_all(folder: &Path, files: &[&str], contents: &str) {
    files.iter().for_each(|file| fs::write(folder.join(file), contents).unwrap());
}

#[test]
fn a_model_s_own_files_are_as_they_were_at_loading_but_inputs_may_change() {
    let folder = tempfile::tempdir().unwrap();
    let graph = format!("meta_graphs {{ graph_def {{ {READER} }} }}");
    fs::create_dir_all(folder.path().join("assets/deep")).unwrap();
    write_all(folder.path(), &["saved_model.pbtxt"], &graph);
    write_all(folder.path(), &["name", "input", "assets/deep/words"], "old");
    let [lazy, preloaded] = [false, true]
        .map(|preload| Model::load_with(folder.path(), &Options::new().preload(preload)).unwrap());
    let own = [("named", ""), ("fed", "assets/deep/words"), ("fed", "./assets/./deep/words")];
    own.iter().for_each(|(fetch, path)| assert_eq!(read(&lazy, fetch, path).unwrap(), b"old"));

    write_all(folder.path(), &["name", "input", "assets/deep/words", "assets/added"], "new");
    for (fetch, path) in own {
        assert_fails(read(&lazy, fetch, path), CHANGED);
        assert_eq!(read(&preloaded, fetch, path).unwrap(), b"old");
    }
    assert_fails(read(&lazy, "fed", "assets/added"), CHANGED);
    assert_eq!(read(&lazy, "fed", "input").unwrap(), b"new");
}

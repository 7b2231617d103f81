//! The client, which compiles.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use tensorkiln_cpu::CpuDevice;
use tensorkiln_error::{Result, internal, unsupported};

use crate::abi::{Handle, List, Opaque, Out, Versioned};
use crate::executable::Compiled;
use crate::{HOST, Host};

pub(crate) struct Client {
    pub host: Arc<dyn Host>,
    /// Every JAX process makes a client, so its threads start only when there is something to compile.
    device: OnceLock<Result<Arc<CpuDevice>>>,
}

impl Client {
    pub fn device(&self) -> Result<Arc<CpuDevice>> {
        self.device.get_or_init(|| CpuDevice::from_environment(None)).clone()
    }
}

/// A `PJRT_NamedValue`. Its value is an integer, or the address of `len` integers or characters.
#[repr(C)]
pub(crate) struct Setting<Value> {
    name: List<u8>,
    kind: c_int,
    value: Value,
    len: usize,
}

const INTEGER: c_int = 1;
const INTEGERS: c_int = 2;

type Attribute = Versioned<Setting<&'static [i64; 3]>>;

/// Asks for a version of StableHLO whose ops the reader has, however new JAX is. An older one sends its own.
pub(crate) fn plugin_attributes(attributes: &mut Out<List<Attribute>>) -> Result<()> {
    static ATTRIBUTES: [Attribute; 1] = [Versioned::new(Setting {
        name: List::text("stablehlo_current_version"),
        kind: INTEGERS,
        value: &[1, 24, 0],
        len: 3,
    })];
    attributes.write(List::of(&ATTRIBUTES));
    Ok(())
}

#[repr(C)]
pub(crate) struct Create {
    options: List<Versioned<Setting<i64>>>,
    key_value_store: [Opaque; 4],
    client: Out<Handle<Client>>,
}

pub(crate) fn create(Create { options, client, .. }: &mut Create) -> Result<()> {
    for Setting { name, kind, value, .. } in options.get().iter().map(Versioned::fields) {
        if name.get() == b"num_nodes" && *kind == INTEGER && *value > 1 {
            return Err(unsupported!("Tensorkiln runs JAX in one process, not in {value}"));
        }
    }
    let host = HOST.get().ok_or_else(|| internal!("the plug-in has no host"))?.clone();
    client.write(Handle::new(Client { host, device: OnceLock::new() }));
    Ok(())
}

#[repr(C)]
struct Program {
    code: List<u8>,
    format: List<u8>,
}

#[repr(C)]
pub(crate) struct Compile<'a> {
    client: Handle<Client>,
    program: &'a Versioned<Program>,
    options: List<u8>,
    executable: Out<Handle<Compiled>>,
}

pub(crate) fn compile(Compile { client, program, executable, .. }: &mut Compile) -> Result<()> {
    let Program { code, format } = program.fields();
    if format.get() != b"mlir" {
        return Err(unsupported!("Tensorkiln compiles StableHLO, not {}", format.get().escape_ascii()));
    }
    executable.write(Handle::new(Compiled::new(client.get()?, code.get())?));
    Ok(())
}

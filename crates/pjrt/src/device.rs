//! The one device and its one memory. They have no state, so all clients share them.

use std::ffi::c_int;

use tensorkiln_error::{Result, ensure};

use crate::abi::{List, Opaque, Out, Query};

pub(crate) const PLATFORM: &str = "tensorkiln";
pub(crate) const MEMORY_KIND: &str = "device";

/// Its address is its identity. A memory begins with a pointer to a table of methods, which may be null.
#[repr(C)]
pub(crate) struct Singleton(usize);

pub(crate) static DEVICE: Singleton = Singleton(0);
pub(crate) static MEMORY: Singleton = Singleton(0);

static DEVICES: [&Singleton; 1] = [&DEVICE];
static MEMORIES: [&Singleton; 1] = [&MEMORY];

pub(crate) type One = Query<Opaque, &'static Singleton>;
pub(crate) type All = Query<Opaque, List<&'static Singleton>>;
pub(crate) type Text = Query<Opaque, List<u8>>;

/// The device also serves as its own description.
pub(crate) fn device(query: &mut One) -> Result<()> {
    query.reply(&DEVICE)
}

pub(crate) fn devices(query: &mut All) -> Result<()> {
    query.reply(List::of(&DEVICES))
}

pub(crate) fn memory(query: &mut One) -> Result<()> {
    query.reply(&MEMORY)
}

pub(crate) fn memories(query: &mut All) -> Result<()> {
    query.reply(List::of(&MEMORIES))
}

#[repr(C)]
pub(crate) struct Lookup {
    client: Opaque,
    id: c_int,
    device: Out<&'static Singleton>,
}

pub(crate) fn lookup(Lookup { id, device, .. }: &mut Lookup) -> Result<()> {
    ensure!(*id == 0, "Tensorkiln has one device, so there is no device {id}");
    device.write(&DEVICE);
    Ok(())
}

/// A description's attributes, whose count comes before their address. There are none.
pub(crate) fn description_attributes(query: &mut Query<Opaque, [usize; 2]>) -> Result<()> {
    query.reply([0; 2])
}

/// A list that the caller owns, and frees by calling `free` on `owner`.
#[repr(C)]
pub(crate) struct Owned<T> {
    list: List<T>,
    owner: usize,
    free: extern "C" fn(Opaque),
}

impl<T> Owned<T> {
    pub fn constant(items: &'static [T]) -> Self {
        extern "C" fn keep(_: Opaque) {}
        Self { list: List::of(items), owner: 0, free: keep }
    }
}

pub(crate) fn attributes(query: &mut Query<Opaque, Owned<usize>>) -> Result<()> {
    query.reply(Owned::constant(&[]))
}

/// A `DeviceAssignmentProto` with one replica of one computation, on device 0.
pub(crate) fn assignment(query: &mut Query<Opaque, Owned<u8>>) -> Result<()> {
    query.reply(Owned::constant(b"\x08\x01\x10\x01\x1a\x03\x0a\x01\x00"))
}

/// The device's replica and partition.
pub(crate) fn logical_ids(query: &mut Query<Opaque, List<[c_int; 2]>>) -> Result<()> {
    query.reply(List::of(&[[0, 0]]))
}

#[repr(C)]
pub(crate) struct DefaultAssignment<'a> {
    client: Opaque,
    replicas: c_int,
    partitions: c_int,
    len: usize,
    first: Option<&'a mut Out<c_int>>,
}

pub(crate) fn default_assignment(request: &mut DefaultAssignment) -> Result<()> {
    let DefaultAssignment { replicas, partitions, .. } = *request;
    ensure!(
        (replicas, partitions) == (1, 1),
        "Tensorkiln has one device, so it cannot run {replicas} replicas of {partitions} partitions"
    );
    request.first.iter_mut().for_each(|id| _ = id.write(0));
    Ok(())
}

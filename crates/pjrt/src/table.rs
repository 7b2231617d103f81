//! The `PJRT_Api`: which function stands in which slot.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use tensorkiln_error::{Result, unsupported};

use crate::abi::{Handle, List, Opaque, Query, Versioned, enter};
use crate::buffer::Buffer;
use crate::client::Client;
use crate::device::{MEMORY_KIND, PLATFORM, Text};
use crate::executable::Compiled;
use crate::status::{Event, Failure};
use crate::{buffer, client, device, executable, execution, host_array, status};

const VERSION: [c_int; 2] = [0, 115];
const SLOTS: usize = 138;

/// The first two are declared to return nothing, and their callers ignore the null that they give.
type Function = unsafe extern "C" fn(*mut c_void) -> Handle<Failure>;

#[repr(C)]
pub(crate) struct Api {
    version: Versioned<[c_int; 2]>,
    functions: [Function; SLOTS],
}

macro_rules! entry {
    ($function:expr) => {{
        unsafe extern "C" fn entry(arguments: *mut c_void) -> Handle<Failure> {
            // SAFETY: the table puts each function in the slot whose arguments it declares.
            unsafe { enter(arguments, $function) }
        }
        entry as Function
    }};
}

/// The names are the header's, without `PJRT_`. They only serve the reader.
macro_rules! functions {
    ($($slot:literal $name:ident => $function:expr,)*) => {{
        let mut functions = [entry!(refuse); SLOTS];
        $(functions[$slot] = entry!($function);)*
        functions
    }};
}

fn refuse(_: &mut ()) -> Result<()> {
    Err(unsupported!("Tensorkiln's PJRT plug-in does not have this function"))
}

fn nothing(_: &mut ()) -> Result<()> {
    Ok(())
}

fn zero(query: &mut Query<Opaque, c_int>) -> Result<()> {
    query.reply(0)
}

fn one(query: &mut Query<Opaque, usize>) -> Result<()> {
    query.reply(1)
}

fn yes(query: &mut Query<Opaque, bool>) -> Result<()> {
    query.reply(true)
}

macro_rules! text {
    ($text:expr) => {
        |query: &mut Text| query.reply(List::text($text))
    };
}

pub(crate) static API: Versioned<Api> = Versioned::new(Api {
    version: Versioned::new(VERSION),
    functions: functions! {
        0 Error_Destroy => Handle::<Failure>::destroy,
        1 Error_Message => status::error_message,
        2 Error_GetCode => status::error_code,
        132 Error_ForEachPayload => nothing,

        3 Plugin_Initialize => nothing,
        4 Plugin_Attributes => client::plugin_attributes,

        5 Event_Destroy => Handle::<Event>::destroy,
        6 Event_IsReady => yes,
        7 Event_Error => status::event_outcome,
        8 Event_Await => status::event_outcome,
        9 Event_OnReady => status::on_ready,

        10 Client_Create => client::create,
        11 Client_Destroy => Handle::<Client>::destroy,
        12 Client_PlatformName => text!(PLATFORM),
        13 Client_ProcessIndex => zero,
        14 Client_PlatformVersion => text!(env!("CARGO_PKG_VERSION")),
        15 Client_Devices => device::devices,
        16 Client_AddressableDevices => device::devices,
        17 Client_LookupDevice => device::lookup,
        18 Client_LookupAddressableDevice => device::lookup,
        19 Client_AddressableMemories => device::memories,
        20 Client_Compile => client::compile,
        21 Client_DefaultDeviceAssignment => device::default_assignment,
        22 Client_BufferFromHostBuffer => host_array::from_host,

        23 DeviceDescription_Id => zero,
        24 DeviceDescription_ProcessIndex => zero,
        25 DeviceDescription_Attributes => device::description_attributes,
        26 DeviceDescription_Kind => text!(PLATFORM),
        27 DeviceDescription_DebugString => text!("tensorkiln:0"),
        28 DeviceDescription_ToString => text!("TensorkilnDevice(id=0)"),

        29 Device_GetDescription => device::device,
        30 Device_IsAddressable => yes,
        31 Device_LocalHardwareId => zero,
        32 Device_AddressableMemories => device::memories,
        33 Device_DefaultMemory => device::memory,
        128 Device_GetAttributes => device::attributes,

        35 Memory_Id => zero,
        36 Memory_Kind => text!(MEMORY_KIND),
        37 Memory_DebugString => text!("tensorkiln:0's memory"),
        38 Memory_ToString => text!("TensorkilnMemory(id=0)"),
        39 Memory_AddressableByDevices => device::devices,
        97 Memory_Kind_Id => zero,

        40 Executable_Destroy => Handle::<Compiled>::destroy,
        41 Executable_Name => executable::name,
        42 Executable_NumReplicas => one,
        43 Executable_NumPartitions => one,
        44 Executable_NumOutputs => executable::result_count,
        47 Executable_OutputMemoryKinds => executable::result_memory_kinds,
        90 Executable_OutputElementTypes => executable::result_types,
        91 Executable_OutputDimensions => executable::result_dimensions,
        134 Executable_ParameterMemoryKinds => executable::parameter_memory_kinds,

        50 LoadedExecutable_Destroy => Handle::<Compiled>::destroy,
        51 LoadedExecutable_GetExecutable => executable::unloaded,
        52 LoadedExecutable_AddressableDevices => device::devices,
        55 LoadedExecutable_Execute => execution::execute,
        117 LoadedExecutable_GetDeviceAssignment => device::assignment,
        130 LoadedExecutable_AddressableDeviceLogicalIds => device::logical_ids,

        58 Buffer_Destroy => Handle::<Buffer>::destroy,
        59 Buffer_ElementType => buffer::element_type,
        60 Buffer_Dimensions => buffer::dimensions,
        61 Buffer_UnpaddedDimensions => buffer::dimensions,
        62 Buffer_DynamicDimensionIndices => |query: &mut Query<Opaque, List<usize>>| query.reply(List::of(&[])),
        64 Buffer_OnDeviceSizeInBytes => buffer::byte_size,
        65 Buffer_Device => device::device,
        66 Buffer_Memory => device::memory,
        67 Buffer_Delete => buffer::delete,
        68 Buffer_IsDeleted => buffer::is_deleted,
        69 Buffer_CopyToDevice => buffer::duplicate,
        70 Buffer_ToHostBuffer => host_array::to_host,
        71 Buffer_IsOnCpu => yes,
        72 Buffer_ReadyEvent => buffer::ready_event,
        73 Buffer_UnsafePointer => buffer::address,
        74 Buffer_IncreaseExternalReferenceCount => buffer::begin_view,
        75 Buffer_DecreaseExternalReferenceCount => buffer::end_view,
        76 Buffer_OpaqueDeviceMemoryDataPointer => buffer::address,
        92 Buffer_CopyToMemory => buffer::duplicate,
    },
});

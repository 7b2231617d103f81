//! The rest of TensorFlow's `c_api.h`, and its `eager/c_api.h`. Bindings name these functions whether or not a
//! program calls them, so they must exist for it to link and load.

use std::ffi::{c_int, c_void};

use crate::abi::Text;
use crate::buffer::Buffer;
use crate::graph::Handle;
use crate::operation::Endpoint;
use crate::status::{Outcome, failure, report};

type Pointer = *mut c_void;

#[derive(Default)]
#[repr(C)]
struct WhileParams {
    input_count: c_int,
    condition: [Pointer; 2],
    condition_output: Endpoint,
    body: [Pointer; 3],
    name: Pointer,
}

fn refuse<T: Default>(what: &str, status: Outcome) -> T {
    let error = failure!(Unimplemented, "{what} is not implemented: Tensorkiln only loads and runs graphs");
    report(status, || Err(error)).unwrap_or_default()
}

/// An operation that is being built. Nothing is kept but what the error needs.
struct Description(String);

#[unsafe(no_mangle)]
extern "C" fn TF_NewOperation(_: Pointer, op: Text, name: Text) -> Box<Description> {
    Box::new(Description(format!("TF_FinishOperation, for {} ({}),", name.get(), op.get())))
}

#[unsafe(no_mangle)]
extern "C" fn TF_NewOperationLocked(graph: Pointer, op: Text, name: Text) -> Box<Description> {
    TF_NewOperation(graph, op, name)
}

#[unsafe(no_mangle)]
extern "C" fn TF_FinishOperation(description: Box<Description>, status: Outcome) -> Pointer {
    refuse(&description.0, status)
}

#[unsafe(no_mangle)]
extern "C" fn TF_FinishOperationLocked(description: Box<Description>, status: Outcome) -> Pointer {
    TF_FinishOperation(description, status)
}

/// Functions that change a graph, and have no status. So that the change is not lost in silence, calls fail after it.
macro_rules! changing {
    ($($name:ident($($argument:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(graph: &Handle, $(_: $argument),*) {
            graph.refused_change.get_or_init(|| stringify!($name));
        }
    )*};
}

changing! {
    TF_AddOperationControlInput(Pointer, Pointer);
    TF_RemoveAllControlInputs(Pointer);
    TF_SetFullType(Pointer, Pointer);
    TF_SetRequestedDevice(Pointer, Pointer);
}

/// Functions that report `TF_UNIMPLEMENTED`. The status comes last, or at the semicolon.
macro_rules! refused {
    ($($name:ident($($before:ty),* $(; $after:ty)?) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($(_: $before,)* status: Outcome $(, _: $after)?) $(-> $result)? {
            refuse(stringify!($name), status)
        }
    )*};
}

refused! {
    TF_GraphSetTensorShape(Pointer, Endpoint, Pointer, c_int);
    TF_SetAttrTensorShapeProto(Pointer, Pointer, Pointer, usize);
    TF_SetAttrTensorShapeProtoList(Pointer, Pointer, Pointer, Pointer, c_int);
    TF_SetAttrTensor(Pointer, Pointer, Pointer);
    TF_SetAttrTensorList(Pointer, Pointer, Pointer, c_int);
    TF_SetAttrValueProto(Pointer, Pointer, Pointer, usize);
    TF_GraphImportGraphDefWithResultsNoSerialization(Pointer, Pointer, Pointer) -> Pointer;
    TF_GraphCopyFunction(Pointer, Pointer, Pointer);
    TF_GraphGetFunctions(Pointer, Pointer, c_int) -> c_int;
    TF_NewWhile(Pointer, Pointer, c_int) -> WhileParams;
    TF_FinishWhile(Pointer; Pointer);
    TF_AddGradients(Pointer, Pointer, c_int, Pointer, c_int, Pointer; Pointer);
    TF_AddGradientsWithPrefix(Pointer, Pointer, Pointer, c_int, Pointer, c_int, Pointer; Pointer);
    TF_GraphToFunction(Pointer, Pointer, u8, c_int, Pointer, c_int, Pointer, c_int, Pointer, Pointer, Pointer, Pointer) -> Pointer;
    TF_GraphToFunctionWithControlOutputs(Pointer, Pointer, u8, c_int, Pointer, c_int, Pointer, c_int, Pointer, Pointer, c_int, Pointer, Pointer, Pointer, Pointer) -> Pointer;
    TF_FunctionToFunctionDef(Pointer, Pointer);
    TF_FunctionImportFunctionDef(Pointer, usize) -> Pointer;
    TF_FunctionSetAttrValueProto(Pointer, Pointer, Pointer, usize);
    TF_FunctionGetAttrValueProto(Pointer, Pointer, Pointer);
    TF_TryEvaluateConstant(Pointer, Endpoint, Pointer) -> u8;
    TF_SessionPRunSetup(Pointer, Pointer, c_int, Pointer, c_int, Pointer, c_int, Pointer);
    TF_SessionPRun(Pointer, Pointer, Pointer, Pointer, c_int, Pointer, Pointer, c_int, Pointer, c_int);
    TF_NewDeprecatedSession(Pointer) -> Pointer;
    TF_CloseDeprecatedSession(Pointer);
    TF_DeleteDeprecatedSession(Pointer);
    TF_Reset(Pointer, Pointer, c_int);
    TF_ExtendGraph(Pointer, Pointer, usize);
    TF_Run(Pointer, Pointer, Pointer, Pointer, c_int, Pointer, Pointer, c_int, Pointer, c_int, Pointer);
    TF_PRunSetup(Pointer, Pointer, c_int, Pointer, c_int, Pointer, c_int, Pointer);
    TF_PRun(Pointer, Pointer, Pointer, Pointer, c_int, Pointer, Pointer, c_int, Pointer, c_int);
    TF_DeprecatedSessionListDevices(Pointer) -> Pointer;
    TF_LoadLibrary(Pointer) -> Pointer;
    TF_NewApiDefMap(Pointer) -> Pointer;
    TF_ApiDefMapPut(Pointer, Pointer, usize);
    TF_ApiDefMapGet(Pointer, Pointer, usize) -> Pointer;
    TF_GetAllRegisteredKernels() -> Pointer;
    TF_GetRegisteredKernelsForOp(Pointer) -> Pointer;
    TF_UpdateEdge(Pointer, Endpoint, Endpoint);
    TF_NewServer(Pointer, usize) -> Pointer;
    TF_ServerStart(Pointer);
    TF_ServerStop(Pointer);
    TF_ServerJoin(Pointer);
    TF_RegisterFilesystemPlugin(Pointer);
    TF_SetAttr(Pointer, Pointer, Pointer, Pointer);
    TF_ClearAttr(Pointer, Pointer, Pointer);
    TF_SetHandleShapeAndType(Pointer, Endpoint, Pointer, usize);
    TF_AddWhileInputHack(Pointer, Endpoint, Pointer);
    TFE_ContextOptionsSetConfig(Pointer, Pointer, usize);
    TFE_NewContext(Pointer) -> Pointer;
    TFE_ContextListDevices(Pointer) -> Pointer;
    TFE_ContextSetServerDef(Pointer, c_int, Pointer, usize);
    TFE_NewTensorHandle(Pointer) -> Pointer;
    TFE_TensorHandleNumDims(Pointer) -> c_int;
    TFE_TensorHandleNumElements(Pointer) -> i64;
    TFE_TensorHandleDim(Pointer, c_int) -> i64;
    TFE_TensorHandleDeviceName(Pointer) -> Pointer;
    TFE_TensorHandleBackingDeviceName(Pointer) -> Pointer;
    TFE_TensorHandleCopySharingTensor(Pointer) -> Pointer;
    TFE_TensorHandleResolve(Pointer) -> Pointer;
    TFE_TensorHandleCopyToDevice(Pointer, Pointer, Pointer) -> Pointer;
    TFE_TensorHandleTensorDebugInfo(Pointer) -> Pointer;
    TFE_NewOp(Pointer, Pointer) -> Pointer;
    TFE_OpGetName(Pointer) -> Pointer;
    TFE_OpGetContext(Pointer) -> Pointer;
    TFE_OpSetDevice(Pointer, Pointer);
    TFE_OpGetDevice(Pointer) -> Pointer;
    TFE_OpAddInput(Pointer, Pointer);
    TFE_OpAddInputList(Pointer, Pointer, c_int);
    TFE_OpGetFlatInputCount(Pointer) -> c_int;
    TFE_OpGetFlatInput(Pointer, c_int) -> Pointer;
    TFE_OpGetAttrType(Pointer, Pointer, Pointer) -> c_int;
    TFE_OpNameGetAttrType(Pointer, Pointer, Pointer, Pointer) -> c_int;
    TFE_OpSetAttrShape(Pointer, Pointer, Pointer, c_int);
    TFE_OpSetAttrTensor(Pointer, Pointer, Pointer);
    TFE_OpSetAttrShapeList(Pointer, Pointer, Pointer, Pointer, c_int);
    TFE_OpGetInputLength(Pointer, Pointer) -> c_int;
    TFE_OpGetOutputLength(Pointer, Pointer) -> c_int;
    TFE_Execute(Pointer, Pointer, Pointer);
    TFE_ContextAddFunctionDef(Pointer, Pointer, usize);
    TFE_ContextAddFunction(Pointer, Pointer);
    TFE_ContextRemoveFunction(Pointer, Pointer);
    TFE_ContextExportRunMetadata(Pointer, Pointer);
}

/// Functions with no status, which mostly work on what a refused one would have made. They give zero or null.
macro_rules! idle {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($(_: $argument),*) $(-> $result)? {
            $(<$result>::default())?
        }
    )*};
}

idle! {
    TF_SetDevice(Pointer, Pointer);
    TF_AddInput(Pointer, Endpoint);
    TF_AddInputList(Pointer, Pointer, c_int);
    TF_AddControlInput(Pointer, Pointer);
    TF_ColocateWith(Pointer, Pointer);
    TF_SetAttrString(Pointer, Pointer, Pointer, usize);
    TF_SetAttrStringList(Pointer, Pointer, Pointer, Pointer, c_int);
    TF_SetAttrInt(Pointer, Pointer, i64);
    TF_SetAttrIntList(Pointer, Pointer, Pointer, c_int);
    TF_SetAttrFloat(Pointer, Pointer, f32);
    TF_SetAttrFloatList(Pointer, Pointer, Pointer, c_int);
    TF_SetAttrBool(Pointer, Pointer, u8);
    TF_SetAttrBoolList(Pointer, Pointer, Pointer, c_int);
    TF_SetAttrType(Pointer, Pointer, c_int);
    TF_SetAttrTypeList(Pointer, Pointer, Pointer, c_int);
    TF_SetAttrPlaceholder(Pointer, Pointer, Pointer);
    TF_SetAttrFuncName(Pointer, Pointer, Pointer, usize);
    TF_SetAttrShape(Pointer, Pointer, Pointer, c_int);
    TF_SetAttrShapeList(Pointer, Pointer, Pointer, Pointer, c_int);
    TF_AbortWhile(Pointer);
    TF_FunctionName(Pointer) -> Pointer;
    TF_DeleteFunction(Pointer);
    TF_DeletePRunHandle(Pointer);
    TF_GetOpList(Pointer) -> Buffer;
    TF_DeleteLibraryHandle(Pointer);
    TF_DeleteApiDefMap(Pointer);
    TF_ServerTarget(Pointer) -> Pointer;
    TF_DeleteServer(Pointer);
    TF_RegisterLogListener(Pointer);
    TF_SetRequireShapeInferenceFns(Pointer, bool);
    TF_GetHandleShapeAndType(Pointer, Endpoint) -> Pointer;
    TFE_NewContextOptions() -> Pointer;
    TFE_ContextOptionsSetAsync(Pointer, u8);
    TFE_ContextOptionsSetDevicePlacementPolicy(Pointer, c_int);
    TFE_DeleteContextOptions(Pointer);
    TFE_DeleteContext(Pointer);
    TFE_ContextClearCaches(Pointer);
    TFE_ContextSetThreadLocalDevicePlacementPolicy(Pointer, c_int);
    TFE_ContextGetDevicePlacementPolicy(Pointer) -> c_int;
    TFE_DeleteTensorHandle(Pointer);
    TFE_TensorHandleDataType(Pointer) -> c_int;
    TFE_DeleteTensorDebugInfo(Pointer);
    TFE_TensorDebugInfoOnDeviceNumDims(Pointer) -> c_int;
    TFE_TensorDebugInfoOnDeviceDim(Pointer, c_int) -> i64;
    TFE_DeleteOp(Pointer);
    TFE_OpSetAttrString(Pointer, Pointer, Pointer, usize);
    TFE_OpSetAttrInt(Pointer, Pointer, i64);
    TFE_OpSetAttrFloat(Pointer, Pointer, f32);
    TFE_OpSetAttrBool(Pointer, Pointer, u8);
    TFE_OpSetAttrType(Pointer, Pointer, c_int);
    TFE_OpSetAttrFunction(Pointer, Pointer, Pointer);
    TFE_OpSetAttrFunctionName(Pointer, Pointer, Pointer, usize);
    TFE_OpSetAttrStringList(Pointer, Pointer, Pointer, Pointer, c_int);
    TFE_OpSetAttrIntList(Pointer, Pointer, Pointer, c_int);
    TFE_OpSetAttrFloatList(Pointer, Pointer, Pointer, c_int);
    TFE_OpSetAttrBoolList(Pointer, Pointer, Pointer, c_int);
    TFE_OpSetAttrTypeList(Pointer, Pointer, Pointer, c_int);
    TFE_OpSetAttrFunctionList(Pointer, Pointer, Pointer, c_int);
    TFE_ContextHasFunction(Pointer, Pointer) -> u8;
    TFE_ContextEnableRunMetadata(Pointer);
    TFE_ContextDisableRunMetadata(Pointer);
    TFE_ContextStartStep(Pointer);
    TFE_ContextEndStep(Pointer);
}

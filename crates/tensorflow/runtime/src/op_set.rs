//! Which ops each back end compiles, and with which element types. The answers need no hardware.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use tensorkiln_bridge::Registry;
use tensorkiln_error::{Result, invalid};
use tensorkiln_graph::{Attr, AttrDef, AttrKind, DataType, OpDef};
use tensorkiln_tensor::DType;

/// Ops that become part of a routine's structure, and so need no lowering.
const STRUCTURAL: &[&str] = &["ControlTrigger", "DeviceIndex", "VarHandleOp", "_Arg"];

/// Ops that XLA compiles by padding their results to a bound. Here the cluster is cut, and the host gives the
/// result its exact size.
const BY_CUT: &[&str] = &[
    "DynamicPartition",
    "ListDiff",
    "NonMaxSuppressionV3",
    "NonMaxSuppressionV4",
    "Unique",
    "UniqueV2",
    "Where",
];

/// How an op of a set is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Lowering,
    Structure,
    Cut,
}

impl Way {
    pub fn of(op: &str) -> Option<Self> {
        match Registry::standard().rule(op) {
            Some(_) => Some(Self::Lowering),
            None if STRUCTURAL.contains(&op) => Some(Self::Structure),
            None => BY_CUT.contains(&op).then_some(Self::Cut),
        }
    }
}

/// The types that each of an op's type attrs may have.
pub type TypeConstraints = BTreeMap<String, Vec<DataType>>;

/// A back end, as the query sees it.
#[derive(Clone, Copy)]
pub struct OpSet {
    pub name: &'static str,
    /// The type of device that it runs on, as graphs name it.
    pub device_kind: &'static str,
    pub has_type: fn(DType) -> bool,
    /// Edits an op's constraints, and tells whether the back end takes the op at all.
    pub filter: fn(&str, &mut TypeConstraints) -> bool,
}

impl OpSet {
    pub const CPU: Self = Self {
        name: "XLA_CPU_JIT",
        device_kind: "CPU",
        has_type: |dtype| dtype != DType::String,
        filter: allow_messages,
    };
    pub const GPU: Self = Self { name: "XLA_GPU_JIT", device_kind: "GPU", ..Self::CPU };

    /// Sorted by name.
    pub fn ops(&self) -> impl Iterator<Item = (&'static str, TypeConstraints)> {
        let others = STRUCTURAL.iter().chain(BY_CUT).copied();
        let names = Registry::standard().names().chain(others).sorted_unstable().dedup();
        names.filter_map(|op| Some((op, self.constraints(op)?)))
    }

    /// What the op's definition, the back end's types and its filter all allow; nothing if it lacks the op.
    pub fn constraints(&self, op: &str) -> Option<TypeConstraints> {
        Way::of(op)?;
        let def = OpDef::lookup(op)?;
        let passes_inputs_on =
            op == "_Arg" || Registry::standard().rule(op).is_some_and(|rule| rule.only_forwards);
        let carries_handles = passes_inputs_on || def.attrs.iter().any(|attr| attr.kind == AttrKind::Func);
        let types = |attr: &AttrDef| {
            let elements =
                DType::ALL.iter().filter(|&&dtype| (self.has_type)(dtype)).map(|&dtype| dtype.into());
            let handles = [DataType::Resource, DataType::Variant].into_iter().filter(|_| carries_handles);
            let is_defined =
                |&ty: &DataType| attr.allowed.is_empty() || attr.allowed.contains(&Attr::Type(ty));
            elements.chain(handles).filter(is_defined).collect()
        };
        let type_attrs = def.attrs.iter().filter(|attr| attr.kind == AttrKind::Type);
        let mut constraints = type_attrs.map(|attr| (attr.name.clone(), types(attr))).collect();
        (self.filter)(op, &mut constraints).then_some(constraints)
    }
}

/// An assertion's message is known when compiling, so it does not keep the assertion out of compiled code.
fn allow_messages(op: &str, constraints: &mut TypeConstraints) -> bool {
    let attr = match op {
        "Const" => "dtype",
        "Assert" => "T",
        _ => return true,
    };
    constraints.entry(attr.to_owned()).or_default().push(DType::String.into());
    true
}

/// The back ends that can be asked about, by name.
#[derive(Default)]
pub struct OpSets(BTreeMap<&'static str, OpSet>);

impl OpSets {
    pub fn standard() -> &'static Self {
        static STANDARD: LazyLock<OpSets> =
            LazyLock::new(|| OpSets::default().with(OpSet::CPU).with(OpSet::GPU));
        &STANDARD
    }

    /// Registers a back end. Ops are looked at only when asked for, so neither the order nor a repeat matters.
    #[must_use]
    pub fn with(mut self, set: OpSet) -> Self {
        self.0.entry(set.name).or_insert(set);
        self
    }

    pub fn get(&self, device: &str) -> Result<&OpSet> {
        self.0.get(device).ok_or_else(|| {
            invalid!(
                "no ops are registered for {device:?}; the supported devices are: {}",
                self.0.keys().format(", ")
            )
        })
    }
}

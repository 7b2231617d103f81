//! Einstein summation of one or two operands.

use std::iter::zip;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{Builder, DotDimensions, Reduction, Value};
use tensorkiln_tensor::{DType, Dims, MAX_RANK};

use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Einsum", |cx| lower(cx, &cx.inputs("inputs")?));
    ops.add("XlaEinsum", |cx| lower(cx, &[cx.input("a")?, cx.input("b")?]));
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Letter(char),
    /// An axis under the ellipsis, counted from the last. Only these broadcast.
    Elided(usize),
}

/// A value with a label for each axis.
struct Labelled {
    value: Value,
    labels: Vec<Label>,
}

/// The letters of one array in an equation, and the position of its ellipsis among them.
struct Subscripts {
    letters: Vec<Label>,
    ellipsis: Option<usize>,
}

impl Subscripts {
    fn parse(text: &str) -> Result<Self> {
        let (before, after) =
            text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
        let letters = before.chars().chain(after.unwrap_or("").chars()).map(Label::Letter).collect_vec();
        ensure!(!letters.contains(&Label::Letter('.')), "{text:?} has a dot outside its one ellipsis");
        ensure!(letters.len() <= MAX_RANK, "{} subscripts are too many", letters.len());
        Ok(Self { letters, ellipsis: after.map(|_| before.chars().count()) })
    }

    /// The labels of an array with so many axes besides the letters.
    fn labels(&self, elided: usize) -> Option<Vec<Label>> {
        let (before, after) = self.letters.split_at(self.ellipsis.or((elided == 0).then_some(0))?);
        Some([before, &(0..elided).rev().map(Label::Elided).collect_vec(), after].concat())
    }
}

fn lower(cx: &mut Lowering, operands: &[Value]) -> Attempt {
    let equation = cx.attr::<&str>("equation")?;
    let result =
        einsum(cx.ir, equation, operands).map_err(|error| error.context(format_args!("{equation:?}")))?;
    cx.output(result)
}

fn einsum(ir: &mut Builder, equation: &str, operands: &[Value]) -> Result<Value> {
    let (inputs, output) =
        equation.split("->").collect_tuple().ok_or_else(|| invalid!("expected one `->`"))?;
    let inputs = inputs.split(',').collect_vec();
    let (named, given) = (inputs.len(), operands.len());
    ensure!(
        named == given && given <= 2,
        "expected one or two operands, but {named} are named and {given} given"
    );
    let (mut arrays, mut elided) = (Vec::new(), 0);
    for (text, &value) in zip(inputs, operands) {
        let subscripts = Subscripts::parse(text)?;
        let spare = ir.rank(value).checked_sub(subscripts.letters.len());
        let labels = spare.and_then(|spare| subscripts.labels(spare));
        let labels = labels.ok_or_else(|| invalid!("{text:?} does not fit {}", ir.shape(value)))?;
        elided = elided.max(spare.unwrap_or(0));
        arrays.push(Labelled { value, labels });
    }
    let wanted = Subscripts::parse(output)?.labels(elided);
    let wanted = wanted.ok_or_else(|| invalid!("the result needs an ellipsis for {elided} axes"))?;
    let sizes = label_sizes(ir, &arrays)?;
    ensure!(
        wanted.iter().all(|label| sizes.contains_key(label)),
        "the result has a letter that no operand has"
    );

    for array in &mut arrays {
        array.drop_stretched_axes(ir, &sizes)?;
        array.take_diagonals(ir)?;
    }
    let result = match &mut arrays[..] {
        [left, right] => {
            left.sum_all_but(ir, &[&wanted[..], &right.labels].concat())?;
            right.sum_all_but(ir, &[&wanted[..], &left.labels].concat())?;
            &mut left.contract(ir, right, &wanted)?
        }
        only => &mut only[0],
    };
    result.sum_all_but(ir, &wanted)?;
    result.arrange(ir, &wanted, &sizes)
}

fn label_sizes(ir: &Builder, arrays: &[Labelled]) -> Result<FxHashMap<Label, usize>> {
    let mut sizes = FxHashMap::default();
    for (&label, size) in arrays.iter().flat_map(|array| zip(&array.labels, ir.dims(array.value))) {
        let known = sizes.entry(label).or_insert(size);
        match label {
            Label::Letter(letter) => ensure!(*known == size, "axis {letter:?} has sizes {known} and {size}"),
            Label::Elided(_) if *known == 1 => *known = size,
            Label::Elided(_) => {
                ensure!([*known, 1].contains(&size), "sizes {known} and {size} do not broadcast")
            }
        }
    }
    Ok(sizes)
}

impl Labelled {
    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn drop_stretched_axes(&mut self, ir: &mut Builder, sizes: &FxHashMap<Label, usize>) -> Result<()> {
        let kept = zip(&self.labels, ir.dims(self.value)).filter(|(label, size)| sizes[label] == *size);
        let (labels, dims): (Vec<Label>, Dims) = kept.map(|(&label, size)| (label, size)).unzip();
        *self = Self { value: ir.reshape(self.value, &dims)?, labels };
        Ok(())
    }

    /// The first axis whose label came before, and where that was.
    fn repeated(labels: &[Label]) -> Option<(usize, usize)> {
        (0..labels.len()).tuple_combinations().find(|&(first, second)| labels[first] == labels[second])
    }

    fn take_diagonals(&mut self, ir: &mut Builder) -> Result<()> {
        while let Some((first, second)) = Self::repeated(&self.labels) {
            // Side by side and flattened, the diagonal is a strided slice.
            let paired = ir.move_axis(self.value, second, first + 1)?;
            let mut dims = ir.dims(paired);
            let size = dims.remove(first);
            dims[first] = size * size;
            let flat = ir.reshape(paired, &dims)?;
            let mut strides = Dims::from_elem(1, dims.len());
            (dims[first], strides[first]) = (size, size + 1);
            self.value = ir.strided_slice(flat, &vec![0; dims.len()], &strides, &dims)?;
            self.labels.remove(second);
        }
        Ok(())
    }

    fn sum_all_but(&mut self, ir: &mut Builder, kept: &[Label]) -> Result<()> {
        let summed: Dims = self.labels.iter().positions(|label| !kept.contains(label)).collect();
        self.value = ir.reduce(Reduction::Sum, self.value, &summed)?;
        self.labels.retain(|label| kept.contains(label));
        Ok(())
    }

    fn contract(&self, ir: &mut Builder, right: &Self, wanted: &[Label]) -> Result<Self> {
        let (mut numbers, mut labels) = (DotDimensions::default(), Vec::new());
        for (axis, label) in self.labels.iter().enumerate() {
            let Some(other) = right.axis(label) else { continue };
            if wanted.contains(label) {
                numbers.lhs_batch.push(axis);
                numbers.rhs_batch.push(other);
                labels.push(*label);
            } else {
                numbers.lhs_contracting.push(axis);
                numbers.rhs_contracting.push(other);
            }
        }
        labels.extend(self.labels.iter().filter(|label| right.axis(label).is_none()));
        labels.extend(right.labels.iter().filter(|label| self.axis(label).is_none()));
        Ok(Self { value: ir.dot_general(self.value, right.value, &numbers)?, labels })
    }

    /// Orders the axes as `wanted`. A label that is wanted twice gives a diagonal among zeros.
    fn arrange(&self, ir: &mut Builder, wanted: &[Label], sizes: &FxHashMap<Label, usize>) -> Result<Value> {
        let first_axis = |label: &Label| wanted.iter().take_while(|other| *other != label).count();
        let order: Dims = wanted.iter().unique().filter_map(|label| self.axis(label)).collect();
        let ordered = ir.transpose(self.value, &order)?;
        let dims: Dims = wanted.iter().map(|label| sizes[label]).collect();
        let mut result =
            ir.broadcast(ordered, &dims, &wanted.iter().unique().map(first_axis).collect::<Dims>())?;
        for (axis, label) in wanted.iter().enumerate().filter(|&(axis, label)| first_axis(label) < axis) {
            let (i, j) = (ir.iota(DType::I64, &dims, first_axis(label))?, ir.iota(DType::I64, &dims, axis)?);
            result = formula(ir, [i, j, result], |[i, j, x]| i.eq(j).select(x, 0))?;
        }
        Ok(result)
    }
}

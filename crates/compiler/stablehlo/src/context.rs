//! What the lowering of one operation sees.

use std::iter::zip;

use itertools::Itertools;
use smallvec::SmallVec;
use tensorkiln_error::{Result, bad_model, ensure, invalid, unsupported};
use tensorkiln_hlo::{Builder, Computation, Value};
use tensorkiln_tensor::{DType, Dims, Shape, Tensor};

use crate::ElementType;
use crate::lower::{Bindings, Lowerer};
use crate::module::{Attribute, Operation, Region, Type};
use crate::ops::Lowered;

/// The most elements of a value that holds sizes or axes: two for each axis.
const MAX_SIZES: usize = 2 * tensorkiln_tensor::MAX_RANK;

pub(crate) struct Cx<'op, 'a, 'call> {
    pub lowerer: &'op mut Lowerer<'a, 'call>,
    pub ir: &'op mut Builder,
    pub bindings: &'op mut Bindings,
    pub operation: &'a Operation,
    /// Separated by spaces.
    pub property_names: &'static str,
    /// With tuples flattened, and without tokens.
    pub operands: &'op [Value],
}

impl Attribute {
    pub fn integer(&self) -> Result<i64> {
        match self {
            Self::Integer(integer) => Ok(*integer),
            _ => Err(bad_model!("an attribute is not an integer")),
        }
    }

    pub fn text(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(bad_model!("an attribute is not a string")),
        }
    }
}

pub(crate) fn to_size(integer: i64) -> Result<usize> {
    integer.try_into().map_err(|_| invalid!("a size or an axis cannot be {integer}"))
}

pub(crate) fn to_sizes(integers: Vec<i64>) -> Result<Dims> {
    integers.into_iter().map(to_size).collect()
}

impl<'a> Cx<'_, 'a, '_> {
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        self.operands
            .try_into()
            .map_err(|_| bad_model!("expected {N} operands, but got {}", self.operands.len()))
    }

    pub fn optional(&self, name: &str) -> Option<&'a Attribute> {
        let position = self.property_names.split_whitespace().position(|property| property == name);
        position
            .and_then(|position| self.operation.properties.get(position))
            .or(self.operation.attributes.entry(name))
    }

    pub fn attribute(&self, name: &str) -> Result<&'a Attribute> {
        self.optional(name).ok_or_else(|| bad_model!("the attribute `{name}` is missing"))
    }

    pub fn integer(&self, name: &str) -> Result<i64> {
        self.attribute(name)?.integer()
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        to_size(self.integer(name)?)
    }

    /// A missing list is empty: later versions of an op add lists with that default.
    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        match self.optional(name) {
            None => Ok(Vec::new()),
            Some(Attribute::Tensor(tensor)) if tensor.1.len() <= MAX_SIZES => {
                Ok(tensor.0.to_i64s()?.into_iter().cycle().take(tensor.1.len()).collect())
            }
            Some(_) => Err(bad_model!("the attribute `{name}` is not a short list of integers")),
        }
    }

    pub fn sizes(&self, name: &str) -> Result<Dims> {
        to_sizes(self.integers(name)?)
    }

    /// The elements of a small value, if they follow from the arguments' shapes.
    pub fn known(&mut self, value: Value) -> Result<Option<Tensor>> {
        if self.ir.shape(value).len() <= MAX_SIZES { self.ir.evaluate(value) } else { Ok(None) }
    }

    pub fn known_integers(&mut self, value: Value) -> Result<Vec<i64>> {
        self.known(value)?.ok_or_else(|| unsupported!("a size depends on the arguments' elements"))?.to_i64s()
    }

    pub fn known_sizes(&mut self, value: Value) -> Result<Dims> {
        to_sizes(self.known_integers(value)?)
    }

    pub fn known_size(&mut self, value: Value) -> Result<usize> {
        self.known_sizes(value)?.into_iter().exactly_one().map_err(|_| bad_model!("expected one size"))
    }

    pub fn types(&self, ids: std::ops::Range<usize>) -> &'a [Type] {
        &self.lowerer.module.types[ids]
    }

    pub fn operand_type(&self, index: usize) -> Result<ElementType> {
        Ok(tensor_type(self.operation.operands.get(index).map(|&id| &self.lowerer.module.types[id]))?.0)
    }

    pub fn result_type(&self, index: usize) -> Result<ElementType> {
        Ok(tensor_type(self.types(self.operation.results.clone()).get(index))?.0)
    }

    /// The type in which a result is computed.
    pub fn result_dtype(&self, index: usize) -> Result<DType> {
        self.result_type(index).map(ElementType::computed)
    }

    /// Runs `lower` on the values of narrow operands, and converts the results that are declared narrow. All are arrays.
    pub fn widened(&mut self, lower: impl FnOnce(&mut Cx) -> Lowered) -> Lowered {
        let (types, operation) = (&self.lowerer.module.types, self.operation);
        let mut operands = SmallVec::<[Value; 4]>::from_slice(self.operands);
        for (operand, &id) in zip(&mut operands, &operation.operands) {
            *operand = types[id].narrow().map_or(Ok(*operand), |narrow| narrow.decode(self.ir, *operand))?;
        }
        let Cx { lowerer, ir, bindings, property_names, .. } = self;
        let mut results =
            lower(&mut Cx { lowerer, ir, bindings, operation, property_names, operands: &operands })?;
        for (result, id) in zip(&mut results, operation.results.clone()) {
            *result = types[id].narrow().map_or(Ok(*result), |narrow| narrow.encode(self.ir, *result))?;
        }
        Ok(results)
    }

    /// For a result whose sizes are all declared.
    pub fn result_shape(&self, index: usize) -> Result<Shape> {
        static_shape(self.types(self.operation.results.clone()).get(index))
    }

    pub fn region(&self, index: usize) -> Result<&'a Region> {
        self.operation.regions.get(index).ok_or_else(|| bad_model!("region {index} is missing"))
    }

    /// The function that an attribute names, alone or as the first of a list.
    pub fn function(&self, name: &str) -> Result<&'a Region> {
        let symbol = match self.attribute(name)? {
            Attribute::List(symbols) => symbols.first().ok_or_else(|| bad_model!("`{name}` is empty"))?,
            symbol => symbol,
        };
        self.lowerer.module.function(symbol.text()?)
    }

    /// The captured arrays that must be passed into `regions`. Constants are not among them.
    pub fn captured(&mut self, regions: &[Region]) -> Result<Vec<Value>> {
        let mut passed = Vec::new();
        for array in self
            .bindings
            .arrays(&regions.iter().flat_map(|region| &region.captures).copied().collect_vec())?
        {
            if self.constant(array)?.is_none() {
                passed.push(array);
            }
        }
        Ok(passed.into_iter().sorted().dedup().collect())
    }

    /// What a region needs as a constant of its own, since sizes inside may depend on it.
    pub fn constant(&mut self, array: Value) -> Result<Option<Tensor>> {
        match self.ir.as_constant(array) {
            Some(tensor) => Ok(Some(tensor.clone())),
            None if self.ir.is_constant(array) => self.known(array),
            None => Ok(None),
        }
    }

    /// Lowers `region` into another builder, where `inside` stands for the `captured` arrays.
    pub fn lower_into(
        &mut self,
        inner: &mut Builder,
        region: &'a Region,
        arguments: &[Value],
        [captured, inside]: [&[Value]; 2],
    ) -> Result<Vec<Value>> {
        let mut imported = Vec::new();
        for array in self.bindings.arrays(&region.captures)? {
            imported.push(match captured.binary_search(&array) {
                Ok(place) => inside[place],
                Err(_) => inner.constant(
                    self.constant(array)?.ok_or_else(|| unsupported!("a body uses an array from outside"))?,
                ),
            });
        }
        let mut bindings = Bindings::default();
        self.lowerer.bind(inner, &mut bindings, region.captures.iter().copied(), &imported)?;
        self.lowerer.region(inner, &mut bindings, region, arguments)
    }

    /// A region or a function on scalars, as reductions and sorts take.
    pub fn body(&mut self, region: &'a Region) -> Result<Computation> {
        let mut inner = self.ir.nested();
        let parameter = |declared| Ok(inner.parameter(static_shape(Some(declared))?));
        let parameters: Vec<_> =
            self.types(region.arguments.clone()).iter().map(parameter).collect::<Result<_>>()?;
        let results = self.lower_into(&mut inner, region, &parameters, [&[], &[]])?;
        Ok(inner.finish(&results))
    }

    /// `arrays` in the types of the first parameters of `body`, which may be wider.
    pub fn promoted(&mut self, arrays: &[Value], body: &Computation) -> Result<Vec<Value>> {
        ensure!(
            (1..=body.parameters().len()).contains(&arrays.len()),
            "a body cannot take {} arrays",
            arrays.len()
        );
        let is_narrow = |&id: &usize| self.lowerer.module.types[id].narrow().is_some();
        let widens =
            zip(arrays, body.parameters()).any(|(&array, &it)| self.ir.dtype(array) != body.dtype(it));
        if widens && self.operation.operands.iter().any(is_narrow) {
            return Err(unsupported!("a body must take narrow elements in their own type"));
        }
        zip(arrays, body.parameters())
            .map(|(&array, &parameter)| self.ir.convert(array, body.dtype(parameter)))
            .collect()
    }
}

fn tensor_type(declared: Option<&Type>) -> Result<(ElementType, &[Option<usize>])> {
    match declared {
        Some(Type::Tensor(element, dims)) => Ok((*element, dims)),
        Some(other) => Err(unsupported!("{other} is not supported")),
        None => Err(bad_model!("an operand or a result is missing")),
    }
}

pub(crate) fn static_shape(declared: Option<&Type>) -> Result<Shape> {
    let (element, dims) = tensor_type(declared)?;
    let dims: Option<Dims> = dims.iter().copied().collect();
    Shape::new(
        element.stored(),
        &dims.ok_or_else(|| bad_model!("a type lacks sizes that nothing else gives"))?,
    )
}

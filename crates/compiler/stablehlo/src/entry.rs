//! A module as JAX hands it to a back end: a whole program of fixed shapes, with tokens, donations and callbacks.

use tensorkiln_error::{Result, unsupported};
use tensorkiln_hlo::{Alias, ChannelName, Program};
use tensorkiln_tensor::Shape;

use crate::context::static_shape;
use crate::module::{Module, Type};
use crate::{Call, ElementType};

pub struct Entry {
    pub name: String,
    /// Its parameters and results are those ports that are arrays.
    pub program: Program,
    pub parameters: Vec<Port>,
    /// The positions of the parameters that the caller gives up, whether or not a result reuses them.
    pub donated: Vec<usize>,
    pub results: Vec<Port>,
    pub callbacks: Vec<CallbackSite>,
}

/// A parameter or a result of `main`.
pub enum Port {
    /// The shape is that of the tensor that holds it, in which a narrow element is a byte.
    Array(Shape, ElementType),
    /// It orders effects between one run and the next, and holds nothing.
    Token,
}

/// A call of one of the host's functions. The program sends the arguments on the channel, receives a `bool` scalar
/// for which the function must be called, and then receives the results.
pub struct CallbackSite {
    /// By which the host knows the function.
    pub number: u64,
    pub channel: ChannelName,
    pub results: Vec<Shape>,
}

impl Port {
    fn new(declared: &Type) -> Result<Self> {
        if declared.arrays() == 0 {
            return Ok(Self::Token);
        }
        let shape = static_shape(Some(declared))?;
        let element = declared.narrow().map_or(ElementType::Plain(shape.dtype()), ElementType::Narrow);
        Ok(Self::Array(shape, element))
    }

    pub fn dims(&self) -> &[usize] {
        self.shape().map_or(&[], Shape::dims)
    }

    fn shape(&self) -> Option<&Shape> {
        if let Self::Array(shape, _) = self { Some(shape) } else { None }
    }
}

impl Module {
    pub fn entry(&self) -> Result<Entry> {
        let main = self.function("main")?;
        let returned = main.operations.last().map_or(&[][..], |end| &end.operands);
        let parameters: Vec<_> =
            main.arguments.clone().map(|id| Port::new(&self.types[id])).collect::<Result<_>>()?;
        let arguments: Vec<_> = parameters.iter().filter_map(Port::shape).cloned().collect();
        let foreign_functions =
            &mut |_, _: &[Shape]| Err(unsupported!("JAX cannot call TensorFlow on this platform"));
        let (computation, callbacks) = self.lower(Call {
            arguments: &arguments,
            platform: None,
            checks_shapes: true,
            foreign_functions,
        })?;
        let results: Vec<_> = returned.iter().map(|&id| Port::new(&self.types[id])).collect::<Result<_>>()?;

        let (parameter_numbers, result_numbers) = (array_numbers(&parameters), array_numbers(&results));
        let (mut donated, mut aliases, mut is_taken) = (Vec::new(), Vec::new(), vec![false; results.len()]);
        for (position, (port, attributes)) in
            std::iter::zip(&parameters, &*self.main_argument_attributes).enumerate()
        {
            let result = attributes.entry("tf.aliasing_output").map(|it| it.integer()).transpose()?;
            if result.is_some() || attributes.entry("jax.buffer_donor").is_some() {
                donated.push(position);
            }
            let fits = |&result: &usize| {
                results.get(result).and_then(Port::shape).is_some_and(|it| Some(it) == port.shape())
            };
            if let Some(result) = result.map(|result| result as usize).filter(fits)
                && !std::mem::replace(&mut is_taken[result], true)
            {
                aliases.push(Alias { result: result_numbers[result], argument: parameter_numbers[position] });
            }
        }
        let (name, program) = (self.name.to_string(), Program { computation, aliases });
        Ok(Entry { name, program, parameters, donated, results, callbacks })
    }
}

/// For each port, how many arrays come before it.
fn array_numbers(ports: &[Port]) -> Vec<usize> {
    let number = |count: &mut usize, port: &Port| {
        Some(std::mem::replace(count, *count + usize::from(port.shape().is_some())))
    };
    ports.iter().scan(0, number).collect()
}

//! Functions that attrs name: `cx.call(cx.attr("f")?, &arguments)`.

use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_graph::FuncRef;
use tensorkiln_hlo::{Computation, Value};
use tensorkiln_tensor::Shape;

use super::Lowering;
use crate::trace::Symbol;
use crate::{Attempt, decline};

impl Lowering<'_> {
    /// Lowers a function's body in place, and returns its results.
    pub fn call(&mut self, function: &FuncRef, arguments: &[Value]) -> Attempt<Vec<Value>> {
        let routine = self.tracer.routines.function(function, &self.tracer.budget)?;
        let arguments = arguments.iter().map(|&argument| argument.into()).collect();
        self.tracer.inline(self.ir, &routine, arguments)?.iter().map(|result| Ok(result.tensor()?)).collect()
    }

    /// Lowers a function of tensors alone into a computation of its own, which [`tensorkiln_hlo::Builder::inline`] can
    /// copy into any builder.
    pub fn computation(&mut self, function: &FuncRef, parameters: &[Shape]) -> Attempt<Arc<Computation>> {
        let routine = self.tracer.routines.function(function, &self.tracer.budget)?;
        let region = self.tracer.region(self.ir, |tracer, ir| {
            let arguments = parameters.iter().map(|shape| tracer.state(ir, shape.clone()).into()).collect();
            tracer.inline(ir, &routine, arguments)
        })?;
        if !region.captures.is_empty() || !region.writes.is_empty() {
            return Err(decline("its function uses a variable"));
        }
        let results = region.results.iter().map(Symbol::tensor).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(region.ir.finish(&results)))
    }
}

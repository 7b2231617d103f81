//! Checks that no step reaches outside its buffers. Back ends run steps through raw pointers, so a mistake in
//! scheduling must end here as an error.

use tensorkiln_error::{Result, internal};

use crate::buffers::Buffers;
use crate::{Action, Array, Buffer, LoopKernel, Step, Strided};

/// The lowest and highest elements that are visited in a buffer, and their size in bytes.
type Reach = (Buffer, (isize, isize), usize);

pub(crate) fn verify(steps: &[Step], buffers: &Buffers) -> Result<()> {
    for Step { action, .. } in steps {
        for (buffer, (low, high), size) in reaches(action) {
            let (storage, start) = buffers.resolve(buffer);
            if low < 0 || start + (high + 1) as usize * size > buffers.bytes(storage) {
                return Err(internal!("the step `{action}` reaches outside its memory"));
            }
        }
        action.blocks().into_iter().try_for_each(|block| verify(block, buffers))?;
    }
    Ok(())
}

fn reaches(action: &Action) -> Vec<Reach> {
    let of_product = |operands: [&Strided; 2], output: &Array, epilogue: &Option<LoopKernel>| {
        let operands = operands.into_iter().map(of_strided);
        operands.chain([of_array(output)]).chain(epilogue.iter().flat_map(of_kernel)).collect()
    };
    match action {
        Action::Loop(kernel) => of_kernel(kernel).collect(),
        Action::Bands(bands) => bands.kernels.iter().flat_map(of_kernel).collect(),
        Action::Pipeline(pipeline) => {
            pipeline.stages.iter().flat_map(|stage| reaches(&stage.action)).collect()
        }
        Action::MatMul(it) => of_product([&it.lhs, &it.rhs], &it.output, &it.epilogue),
        Action::Conv(it) => of_product([&it.input, &it.filter], &it.output, &it.epilogue),
        Action::NarrowProduct(it) => [&it.lhs, &it.output]
            .map(of_array)
            .into_iter()
            .chain(it.epilogue.iter().flat_map(of_kernel))
            .collect(),
        Action::SmallProgram(it) => it.members().iter().flat_map(|step| reaches(&step.action)).collect(),
        Action::Op { operands, results, .. } => operands.iter().chain(results).map(of_array).collect(),
        Action::Copy { from, to } => {
            vec![of_array(from), of_array(&Array { shape: from.shape.clone(), ..to.clone() })]
        }
        Action::While { verdict: array, .. } | Action::Case { index: array, .. } => vec![of_array(array)],
    }
}

fn of_kernel(kernel: &LoopKernel) -> impl Iterator<Item = Reach> {
    kernel.accesses().map(|access| (access.buffer, access.view.reach(&kernel.extents), access.dtype.size()))
}

fn of_strided(operand: &Strided) -> Reach {
    (operand.buffer, operand.reach(), operand.dtype.size())
}

fn of_array(array: &Array) -> Reach {
    let first = array.offset as isize;
    (array.buffer, (first, first + array.shape.len() as isize - 1), array.shape.dtype().size())
}

#[cfg(test)]
mod tests {
    use tensorkiln_tensor::{DType, Shape};

    use super::*;
    use crate::buffers::Home;

    #[test]
    fn one_element_too_far_is_refused() {
        let (mut buffers, shape) = (Buffers::default(), Shape::new(DType::F32, &[4]).unwrap());
        let [from, to] = [0, 1].map(|index| buffers.array(&shape, Home::Argument(index)));
        let copy = |offset| Step {
            stop: crate::Stop::Anywhere,
            action: Action::Copy { from: Array { offset, ..from.clone() }, to: to.clone() },
            origins: vec![],
        };
        assert!(verify(&[copy(0)], &buffers).is_ok());
        assert!(verify(&[copy(1)], &buffers).is_err());
    }
}

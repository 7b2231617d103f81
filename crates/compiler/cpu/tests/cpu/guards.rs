//! That guard pages do catch an overrun. Each attempt is a process of its own, since success is a fault.
#![cfg(unix)]
#![allow(unsafe_code)]

use std::os::unix::process::ExitStatusExt;

use tensorkiln_hlo::text;
use tensorkiln_tensor::guard::{Edge, GuardedLayout, with_guards};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::support::{compile, device, run, this_test_again};

const SHIFT: &str = "TENSORKILN_TEST_SHIFT";

/// Runs the calling test again for each shift. `attempt` must fault unless that is 0.
fn faults_when_shifted(attempt: impl Fn(isize)) {
    if let Ok(shift) = std::env::var(SHIFT) {
        let shift = shift.parse().unwrap();
        let edges: &[_] = match shift {
            0 => &[Edge::Start, Edge::End],
            ..0 => &[Edge::Start],
            _ => &[Edge::End],
        };
        return edges.iter().for_each(|&edge| with_guards(edge, || attempt(shift)));
    }
    for shift in [0, -1, 1] {
        let mut child = this_test_again();
        child.env(SHIFT, shift.to_string()).current_dir(std::env::temp_dir());
        let status = child.output().unwrap().status;
        assert_eq!(
            (status.success(), status.signal().is_some()),
            (shift == 0, shift != 0),
            "{shift}: {status}"
        );
    }
}

/// Runs a program on an argument that lies so many elements from where its memory is.
fn run_shifted(source: &str, dims: &[usize], shift: isize) {
    let executable = compile(&device(1), text::parse(source, &[]).unwrap());
    let shape = Shape::new(DType::F32, dims).unwrap();
    let memory = Tensor::vector(vec![1f32; shape.len()]);
    // SAFETY: none, unless the shift is 0; the process is meant to die.
    let argument = unsafe {
        let bytes = std::slice::from_raw_parts(memory.as_ptr().wrapping_offset(4 * shift), shape.byte_size());
        Tensor::from_borrowed(shape, bytes, Box::new(memory.clone()))
    };
    run(&*executable, &[argument.unwrap()]).unwrap();
}

#[test]
fn a_fused_loop_that_reads_one_element_too_far_faults() {
    faults_when_shifted(|shift| run_shifted("fn(x: f32[37]) { y = mul x x; return y }", &[37], shift));
}

#[test]
fn a_product_that_reads_one_element_too_far_faults() {
    faults_when_shifted(|shift| {
        run_shifted("fn(x: f32[19, 19]) { y = dot x x; return y }", &[19, 19], shift)
    });
}

#[test]
fn a_write_of_one_byte_outside_an_arena_s_slot_faults() {
    faults_when_shifted(|shift| {
        let mut layout = GuardedLayout::if_wanted().unwrap();
        let [_, slot, _] = [100, 37, 100].map(|bytes| layout.place(bytes));
        // SAFETY: as above.
        unsafe { layout.allocate().unwrap().as_mut_ptr().add(slot).offset(shift).write_bytes(1, 37) };
    });
}

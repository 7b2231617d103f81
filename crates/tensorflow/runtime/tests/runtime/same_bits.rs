//! On the CPU, the same input gives the same bits whatever calls came before.

use itertools::Itertools;
use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_graph::Port;
use tensorkiln_tensor::Tensor;

use crate::attrs;
use crate::builder::*;

fn on_cpu(g: Nodes) -> Model {
    g.load_on(CpuDevice::new(Some(1), Isa::detect()))
}

/// Positive numbers whose sums and products all round.
fn uneven(dims: &[usize]) -> Tensor {
    let values = (0..dims.iter().product()).map(|at: usize| 0.1 + (at * 7919 % 1013) as f32 / 739.0);
    Tensor::from_vec(dims, values.collect()).unwrap()
}

#[test]
fn a_sum_that_cancels_is_the_same_in_every_call() {
    let answers = |earlier: &[usize]| {
        let mut g = Nodes::default();
        let x = g.input(F32);
        let y = g.with_int("Sum", x, 0);
        let model = on_cpu(g);
        earlier.iter().for_each(|&len| drop(model.fetch(&[(x, ones(&[len]))], y)));
        [(); 5].map(|()| model.fetch(&[(x, Tensor::vector(vec![1e8f32, 1.0, -1e8, 1e-20]))], y))
    };
    let all = [answers(&[]), answers(&[3]), answers(&[1, 2, 2, 2, 5])].concat();
    assert!(all.iter().all_equal(), "{all:?}");
}

#[test]
fn code_for_a_computed_value_does_not_serve_a_constant() {
    let answer = |earlier: &[bool]| {
        let mut g = Nodes::default();
        let (is_computed, x) = (g.input(BOOL), g.input(F32));
        // With a host op in each, both branches run on the executor, and the same cluster follows them.
        let constant = |g: &mut Nodes, x| {
            let (distinct, constant) = (g.op("Unique", &[x]), g.constant(uneven(&[64])));
            let result = g.op("Identity", &[constant]);
            g.after(result, distinct)
        };
        let chosen = g.branch(is_computed, x, |g, x| g.op("Unique", &[x]), constant);
        let y = g.op("Tanh", &[chosen]);
        let model = on_cpu(g);
        let call = |&taken: &bool| model.fetch(&[(is_computed, flag(taken)), (x, uneven(&[64]))], y);
        earlier.iter().for_each(|taken| drop(call(taken)));
        call(&false)
    };
    assert_eq!(answer(&[]), answer(&[true]));
}

type Stage = (&'static str, fn(&mut Nodes, Port) -> Port);

const SIDE: usize = 48;

fn first(g: &mut Nodes, stack: Port) -> Port {
    let (start, size) = (g.constant(ints([0; 3])), g.constant(ints([1, -1, -1])));
    let slice = g.op("Slice", &[stack, start, size]);
    g.op("Squeeze", &[slice])
}

fn swapped(g: &mut Nodes, x: Port, order: &[i32]) -> Port {
    let order = g.constant(ints(order.iter().copied()));
    g.op("Transpose", &[x, order])
}

/// A stack of one is left as it is.
fn resized(g: &mut Nodes, stack: Port) -> Port {
    let (dims, size) = (g.constant(ints([1, -1, SIDE as i32, 1])), g.constant(ints([SIDE as i32; 2])));
    let picture = g.op("Reshape", &[stack, dims]);
    let resized = g.op("ResizeBilinear", &[picture, size]);
    g.op("Squeeze", &[resized])
}

fn weights(g: &mut Nodes) -> Port {
    g.constant(uneven(&[SIDE, SIDE]))
}

fn count(g: &mut Nodes, stack: Port) -> Port {
    let shape = g.op("Shape", &[stack]);
    let zero = g.int(0);
    let count = g.op("GatherV2", &[shape, zero, zero]);
    g.op_with("Cast", &[count], attrs!(DstT = F32))
}

/// Each makes a square matrix of a stack of any number of them.
const FIXING: &[Stage] = &[
    ("sum", |g, x| g.with_int("Sum", x, 0)),
    ("mean", |g, x| g.with_int("Mean", x, 0)),
    ("max", |g, x| g.with_int("Max", x, 0)),
    ("slice", first),
    ("gather", |g, x| {
        let zero = g.int(0);
        g.op("GatherV2", &[x, zero, zero])
    }),
    ("transposed slice", |g, x| {
        let x = swapped(g, x, &[0, 2, 1]);
        first(g, x)
    }),
    ("transposed sum", |g, x| {
        let x = swapped(g, x, &[0, 2, 1]);
        g.with_int("Sum", x, 0)
    }),
    ("transposed and shifted slice", |g, x| {
        let x = swapped(g, x, &[0, 2, 1]);
        let x = g.op("AddV2", &[x, x]);
        first(g, x)
    }),
    ("square", |g, x| {
        let x = g.op("Mul", &[x, x]);
        first(g, x)
    }),
    ("filled with the greatest", |g, x| {
        let (axes, dims) = (g.constant(ints(0..3)), g.constant(ints([SIDE as i32; 2])));
        let greatest = g.op("Max", &[x, axes]);
        g.op("Fill", &[dims, greatest])
    }),
    ("strided", |g, x| {
        let [start, end, steps] =
            [[0, 0], [1, 2 * (SIDE * SIDE) as i32], [1, 2]].map(|it| g.constant(ints(it)));
        let (axis, flat, square) =
            (g.int(1), g.constant(ints([-1, 2 * (SIDE * SIDE) as i32])), g.constant(ints([SIDE as i32; 2])));
        let doubled = g.op("Concat", &[axis, x, x]);
        let rows = g.op("Reshape", &[doubled, flat]);
        let picked = g.op("StridedSlice", &[rows, start, end, steps]);
        g.op("Reshape", &[picked, square])
    }),
    ("shifted by a row", |g, x| {
        let row = g.constant(uneven(&[SIDE]));
        let x = g.op("AddV2", &[x, row]);
        first(g, x)
    }),
    ("resized", resized),
    ("resized squares", |g, x| {
        let x = g.op("Mul", &[x, x]);
        resized(g, x)
    }),
    ("transposed only if there is one", |g, x| {
        let size = g.op("Size", &[x]);
        let is_one = g.with_int("Equal", size, (SIDE * SIDE) as i32);
        let transposed = |g: &mut Nodes, x| {
            let x = first(g, x);
            swapped(g, x, &[1, 0])
        };
        g.branch(is_one, x, transposed, |g, x| g.with_int("Sum", x, 0))
    }),
    ("sum of squares", |g, x| {
        let x = g.op("Mul", &[x, x]);
        g.with_int("Sum", x, 0)
    }),
    ("count", |g, x| {
        let (count, weights) = (count(g, x), weights(g));
        g.op("AddV2", &[weights, count])
    }),
    ("filled with the count", |g, x| {
        let (count, dims) = (count(g, x), g.constant(ints([SIDE as i32; 2])));
        g.op("Fill", &[dims, count])
    }),
];

const USES: &[Stage] = &[
    ("left factor", |g, x| {
        let weights = weights(g);
        g.op("MatMul", &[x, weights])
    }),
    ("right factor", |g, x| {
        let weights = weights(g);
        g.op("MatMul", &[weights, x])
    }),
    ("times a vector", |g, x| {
        let vector = g.constant(uneven(&[SIDE, 1]));
        g.op("MatMul", &[x, vector])
    }),
    ("row sums", |g, x| g.with_int("Sum", x, 1)),
    ("column sums", |g, x| g.with_int("Sum", x, 0)),
    ("total", |g, x| {
        let axes = g.constant(ints([0, 1]));
        g.op("Sum", &[x, axes])
    }),
    ("convolved and summed", |g, x| {
        let (dims, filter) = (g.constant(ints([1, 12, 12, 16])), g.constant(uneven(&[3, 3, 16, 16])));
        let picture = g.op("Reshape", &[x, dims]);
        let y = g.op_with("Conv2D", &[picture, filter], attrs!(strides = vec![1i64; 4], padding = "SAME"));
        g.with_int("Sum", y, 1)
    }),
    ("softmax", |g, x| g.op("Softmax", &[x])),
    ("tanh", |g, x| g.op("Tanh", &[x])),
    ("exponent", |g, x| {
        let weights = weights(g);
        g.op("Pow", &[weights, x])
    }),
    ("term", |g, x| {
        let weights = weights(g);
        g.op("AddV2", &[weights, x])
    }),
];

#[test]
fn cutting_off_shapes_that_vary_changes_no_bit() {
    let (mut differing, mut cuts) = (Vec::new(), 0);
    for (&(fixing, fix), &(using, apply)) in FIXING.iter().cartesian_product(USES) {
        let mut answer = |counts: &[usize]| {
            let mut g = Nodes::default();
            let (stack, other) = (g.input(F32), g.input(F32));
            let matrix = fix(&mut g, stack);
            let fetches = [apply(&mut g, matrix), g.op("MatMul", &[other, other])];
            let model = on_cpu(g);
            let call = |&count: &usize| {
                let feeds = [(stack, uneven(&[count, SIDE, SIDE])), (other, ones(&[64, 64]))];
                model.run(&feeds, &fetches, &[]).unwrap()
            };
            let last = counts.iter().map(call).collect_vec().pop();
            cuts += usize::from(model.session.statistics().lowerings > counts.len());
            last
        };
        for counts in [[2, 3, 5], [2, 3, 1]] {
            if answer(&counts) != answer(&counts[2..]) {
                differing.push(format!("{fixing}, {using}, {counts:?}"));
            }
        }
    }
    assert!(differing.is_empty(), "{differing:#?}");
    assert!(cuts > 0, "no cluster was cut");
}

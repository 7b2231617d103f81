//! Layers that are large enough for the algorithms and blockings which random programs seldom reach.

use itertools::{Itertools, iproduct};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Context, Padding, Reduction, Value, Window, interpret};
use tensorkiln_tensor::guard::{Edge, with_guards};
use tensorkiln_tensor::{DType, Tensor};

use crate::support::{compile, device, devices, portable, run};

/// Small multiples of a quarter, so that direct sums are exact in any order.
fn sample(dims: &[usize]) -> Tensor {
    let element = |index: usize| ((index * index + dims.len()) % 1009 % 9) as f32 / 4.0 - 1.0;
    Tensor::from_vec(dims, (0..dims.iter().product()).map(element).collect()).unwrap()
}

/// Numbers of either sign with all their bits in use, as a trained filter has.
fn irregular(dims: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(1);
    Tensor::from_vec(dims, (0..dims.iter().product()).map(|_| (rng.f64() - 0.5) as f32).collect()).unwrap()
}

/// Runs with and without guard pages, and twice, since some kernels alternate their order.
/// `tolerance` is relative to the largest finite result.
#[track_caller]
fn check(arguments: &[Tensor], tolerance: f32, build: impl Fn(&mut Builder, &[Value]) -> Result<Value>) {
    let mut ir = Builder::new();
    let parameters: Vec<_> =
        arguments.iter().map(|argument| ir.parameter(argument.shape().clone())).collect();
    let result = build(&mut ir, &parameters).unwrap();
    let computation = ir.finish(&[result]);
    let expected = interpret(&computation, arguments, Context::ISOLATED).unwrap().remove(0);
    let expected = expected.as_slice::<f32>().unwrap();
    let allowed =
        tolerance * expected.iter().filter(|x| x.is_finite()).fold(0.0, |most: f32, x| most.max(x.abs()));
    for device in devices().into_iter().chain([device(1), portable(3)]) {
        let run_twice = || {
            let executable = compile(&device, computation.clone());
            let arguments: Vec<_> = arguments.iter().map(|argument| argument.copied().unwrap()).collect();
            [(); 2].map(|()| run(&*executable, &arguments).unwrap().remove(0))
        };
        let guarded = [Edge::Start, Edge::End].into_iter();
        for actual in guarded.flat_map(|edge| with_guards(edge, run_twice)).chain(run_twice()) {
            for (position, (got, want)) in actual.as_slice::<f32>().unwrap().iter().zip(expected).enumerate()
            {
                let agrees = got == want || (got - want).abs() <= allowed || got.is_nan() && want.is_nan();
                assert!(agrees, "element {position} is {got}, not {want}");
            }
        }
    }
}

fn window(size: usize, stride: usize, padding: Padding) -> Window {
    Window { size, stride, dilation: 1, padding }
}

/// A convolution followed by a scale, a shift and a clamp.
fn conv_layer(ir: &mut Builder, x: Value, filter: Value, window: Window, groups: usize) -> Result<Value> {
    let sums = ir.conv(x, filter, vec![window; 2], groups)?;
    let per_channel = sample(&ir.dims(filter)[3..]);
    let per_channel = ir.constant(per_channel);
    let scaled = ir.mul(sums, per_channel)?;
    let shifted = ir.add(scaled, per_channel)?;
    ir.max(shifted, -3.0)
}

/// The layer must be exact, with the filter as a constant and as a parameter.
#[track_caller]
fn check_conv(input: Tensor, filter: &[usize], window: Window, groups: usize) {
    for is_constant in [true, false] {
        check(&[input.clone(), sample(filter)], 0.0, |ir, arguments| {
            let weights = if is_constant { ir.constant(sample(filter)) } else { arguments[1] };
            conv_layer(ir, arguments[0], weights, window, groups)
        });
    }
}

/// With a filter that is fit for Winograd's algorithm, and with one on a coarse grid, which gets plain sums.
#[track_caller]
fn check_winograd(input: Tensor, filter: &[usize], padding: Padding) {
    let window = window(3, 1, padding);
    check(std::slice::from_ref(&input), 1e-5, |ir, arguments| {
        let weights = ir.constant(irregular(filter));
        conv_layer(ir, arguments[0], weights, window, 1)
    });
    check_conv(input, filter, window, 1);
}

#[test]
fn winograd_covers_ragged_tiles_and_channels() {
    check_winograd(sample(&[2, 15, 18, 43]), &[3, 3, 43, 37], Padding::edges(1, 1));
    check_winograd(sample(&[1, 18, 18, 48]), &[3, 3, 48, 51], Padding::NONE);
}

#[test]
fn winograd_keeps_the_precision_of_f64_and_its_sums_of_large_integers() {
    let doubles = |tensor: Tensor, change: &dyn Fn(f64) -> f64| {
        let elements = tensor.to_f64s().unwrap().into_iter().map(change).collect();
        Tensor::from_vec(tensor.dims(), elements).unwrap()
    };
    let largest_error = |change: &dyn Fn(f64) -> f64| {
        let input = [doubles(irregular(&[2, 15, 18, 43]), change)];
        let mut ir = Builder::new();
        let x = ir.parameter(input[0].shape().clone());
        let filter = ir.constant(doubles(irregular(&[3, 3, 43, 37]), change));
        let sums = ir.conv(x, filter, vec![window(3, 1, Padding::edges(1, 1)); 2], 1).unwrap();
        let computation = ir.finish(&[sums]);
        let expected = interpret(&computation, &input, Context::ISOLATED).unwrap()[0].to_f64s().unwrap();
        let actual = run(&*compile(&device(2), computation), &input).unwrap()[0].to_f64s().unwrap();
        std::iter::zip(expected, actual).map(|(x, y)| (x - y).abs()).max_by(f64::total_cmp).unwrap()
    };
    assert!(largest_error(&|x| x / 3.0) < 1e-12);
    assert_eq!(largest_error(&|x| (x * 1e6).round()), 0.0);
}

#[test]
fn winograd_keeps_nan_and_infinity_local() {
    let mut input = sample(&[1, 18, 18, 48]);
    input.as_mut_slice::<f32>().unwrap()[1000] = f32::NAN;
    input.as_mut_slice::<f32>().unwrap()[9000] = f32::INFINITY;
    check_winograd(input, &[3, 3, 48, 48], Padding::NONE);
}

/// A plain sum of one term is exact, and Winograd's is not. So the rounding shows which was used.
#[test]
fn winograd_is_used_for_even_tiles_and_not_beside_a_blank_region() {
    const SIZE: usize = 18;
    const CHANNELS: usize = 48;
    let filter = irregular(&[3, 3, CHANNELS, CHANNELS]);
    let inexact_rows = |blank_rows: usize| {
        // Each window has one lit pixel, in one channel.
        let is_lit = |y: usize, x: usize, channel| y >= blank_rows && (y % 3, x % 3, channel) == (0, 0, 0);
        let pixels = iproduct!(0..SIZE, 0..SIZE, 0..CHANNELS).map(|(y, x, c)| f32::from(is_lit(y, x, c)));
        let input = [Tensor::from_vec(&[1, SIZE, SIZE, CHANNELS], pixels.collect()).unwrap()];
        let mut ir = Builder::new();
        let (x, weights) = (ir.parameter(input[0].shape().clone()), ir.constant(filter.clone()));
        let sums = ir.conv(x, weights, vec![window(3, 1, Padding::NONE); 2], 1).unwrap();
        let computation = ir.finish(&[sums]);
        let expected = interpret(&computation, &input, Context::ISOLATED).unwrap();
        let actual = run(&*compile(&device(2), computation), &input).unwrap();
        let row = |sums: &[Tensor], y| sums[0].row(0).unwrap().row(y).unwrap().to_f64s().unwrap();
        (0..SIZE - 2).filter(|&y| row(&actual, y) != row(&expected, y)).collect_vec()
    };
    assert_eq!(inexact_rows(0), (0..16).collect_vec());
    assert_eq!(inexact_rows(7), (8..16).collect_vec());
}

#[test]
fn winograd_takes_a_filter_that_is_a_tangled_view_of_a_constant() {
    check(&[sample(&[1, 14, 14, 96])], 1e-5, |ir, arguments| {
        let stored = ir.constant(irregular(&[1024, 81]));
        let flipped = ir.transpose_matrices(stored)?;
        let filter = ir.reshape(flipped, &[3, 3, 96, 96])?;
        ir.conv(arguments[0], filter, vec![window(3, 1, Padding::edges(1, 1)); 2], 1)
    });
}

/// The mean is two million deviations from zero. Folded into the offset, it would leave errors of a tenth.
#[test]
fn a_batch_norm_takes_its_mean_off_before_it_scales() {
    let per_channel = |value: f32| Tensor::vector((0..20).map(|channel| value + channel as f32).collect());
    for has_bias in [false, true] {
        let mut input = sample(&[1, 5, 5, 3]);
        input.as_mut_slice::<f32>().unwrap().iter_mut().step_by(3).for_each(|x| *x = 2e6);
        check(&[input], 1e-6, |ir, arguments| {
            let mut filter = sample(&[1, 1, 3, 20]);
            filter.as_mut_slice::<f32>()?.iter_mut().for_each(|x| *x = (4.0 * *x).signum());
            filter.as_mut_slice::<f32>()?[..20].fill(1.0);
            let [filter, bias, negated_mean, scale, offset] =
                [filter, per_channel(1.0), per_channel(-2e6), irregular(&[20]), per_channel(0.3)]
                    .map(|it| ir.constant(it));
            let mut sums = ir.conv(arguments[0], filter, vec![Window::UNIT; 2], 1)?;
            if has_bias {
                sums = ir.add(sums, bias)?;
            }
            let centred = ir.add(sums, negated_mean)?;
            let scaled = ir.mul(centred, scale)?;
            ir.add(scaled, offset)
        });
    }
}

#[test]
fn depthwise_covers_edges_and_chunks_of_channels() {
    check_conv(sample(&[2, 7, 7, 291]), &[5, 5, 1, 291], window(5, 1, Padding::edges(2, 2)), 291);
    check_conv(sample(&[1, 41, 37, 19]), &[3, 3, 1, 19], window(3, 2, Padding::edges(0, 1)), 19);
}

#[test]
fn depthwise_covers_every_tile_and_run() {
    for (width, size, stride, dilation, padding) in [
        (3, 3, 1, 1, 1),
        (6, 2, 1, 1, 0),
        (16, 7, 1, 1, 3),
        (29, 11, 2, 1, 5),
        (23, 4, 3, 1, 9),
        (19, 3, 1, 3, 3),
        (30, 3, 2, 2, 1),
        (17, 1, 2, 1, 0),
        (24, 3, 1, 1, 4),
        (21, 5, 1, 1, 2),
        (31, 5, 2, 1, 2),
        (22, 6, 1, 1, 2),
        (42, 3, 2, 1, 7),
    ] {
        let window = Window { size, stride, dilation, padding: Padding::edges(padding, padding) };
        check_conv(sample(&[2, 9, width, 20]), &[size, size, 1, 20], window, 20);
    }
}

#[test]
fn depthwise_divides_a_long_signal() {
    check(&[sample(&[2, 1003, 40])], 0.0, |ir, arguments| {
        let filter = ir.constant(sample(&[13, 1, 40]));
        let sums = ir.conv(arguments[0], filter, vec![window(13, 1, Padding::edges(12, 0))], 40)?;
        ir.abs(sums)
    });
}

#[test]
fn a_filter_is_packed_in_the_order_of_each_input() {
    let filter = sample(&[3, 3, 5, 20]);
    check(&[sample(&[1, 3, 3, 5]), sample(&[1, 9, 9, 5])], 0.0, |ir, arguments| {
        let filter = ir.constant(filter.clone());
        let dense = ir.conv(arguments[0], filter, vec![window(3, 1, Padding::NONE); 2], 1)?;
        let in_runs = ir.conv(arguments[1], filter, vec![window(3, 1, Padding::NONE); 2], 1)?;
        ir.add(dense, in_runs)
    });
}

#[test]
fn loops_join_pipelines_at_either_end() {
    check(&[sample(&[1, 40, 30, 48]), sample(&[48])], 0.0, |ir, arguments| {
        let filter = ir.constant(sample(&[1, 1, 48, 40]));
        let scaled = ir.mul(arguments[0], arguments[1])?;
        let sums = ir.conv(scaled, filter, vec![Window::UNIT; 2], 1)?;
        ir.reduce(Reduction::Max, sums, &[3])
    });
}

#[test]
fn a_last_vector_joins_the_panel_before_it() {
    for (width, features) in [(1, 24), (2, 40), (7, 24), (9, 12)] {
        check_conv(sample(&[1, 1, width, 19]), &[1, 1, 19, features], Window::UNIT, 1);
    }
}

#[test]
fn few_features_are_summed_tap_by_tap() {
    check_conv(sample(&[2, 9, 11, 33]), &[3, 3, 33, 3], window(3, 1, Padding::edges(1, 1)), 1);
    check_conv(
        sample(&[1, 30, 21, 9]),
        &[2, 2, 9, 1],
        Window { dilation: 3, ..window(2, 1, Padding::edges(0, 2)) },
        1,
    );
}

#[test]
fn groups_of_a_few_channels_share_their_statistics() {
    for group in [2, 4, 10] {
        check(&[sample(&[2, 9, 8, 7, group])], 0.0, |ir, arguments| {
            let highest = ir.reduce(Reduction::Max, arguments[0], &[1, 2, 4])?;
            let sums = ir.reduce(Reduction::Sum, arguments[0], &[1, 2, 4])?;
            let statistic = ir.add(sums, highest)?;
            let spread = ir.broadcast(statistic, &[2, 9, 8, 7, group], &[0, 3])?;
            ir.sub(arguments[0], spread)
        });
    }
}

#[test]
fn attention_is_divided_by_heads_or_by_rows() {
    for (heads, length) in [(6, 70), (3, 331), (1, 900)] {
        check(&[sample(&[heads, length, 4]), sample(&[heads, 4, length])], 0.0, |ir, arguments| {
            let scores = ir.dot(arguments[0], arguments[1])?;
            let highest = ir.reduce(Reduction::Max, scores, &[2])?;
            let highest = ir.broadcast(highest, &[heads, length, length], &[0, 1])?;
            let weights = ir.sub(scores, highest)?;
            let projection = ir.constant(sample(&[heads, 4, 5]));
            let values = ir.dot(arguments[0], projection)?;
            ir.dot(weights, values)
        });
    }
}

#[test]
fn transposed_convolutions_interleave_their_phases() {
    for (size, low, high, interior) in [(3, 2, 1, 1), (2, 1, 1, 1), (2, 0, 4, 2), (5, 7, 0, 3)] {
        check_conv(
            sample(&[2, 5, 6, 9]),
            &[size, size, 9, 10],
            window(size, 1, Padding { low, high, interior }),
            1,
        );
    }
}

#[test]
fn products_of_every_aspect_are_exact() {
    for [m, k, n] in [
        [1, 300, 1030],
        [2, 129, 515],
        [49, 70, 333],
        [401, 17, 75],
        [200, 40, 260],
        [5, 3001, 7],
        [13, 1024, 130],
    ] {
        check(&[sample(&[m, k]), sample(&[m, n])], 0.0, |ir, arguments| {
            let weights = ir.constant(sample(&[n, k]));
            let weights = ir.transpose_matrices(weights)?;
            let product = ir.dot(arguments[0], weights)?;
            let sum = ir.add(product, arguments[1])?;
            ir.abs(sum)
        });
        check(&[sample(&[m, k]), sample(&[k, n])], 0.0, |ir, arguments| ir.dot(arguments[0], arguments[1]));
    }
}

#[test]
fn products_of_other_types_are_exact() {
    for dtype in [DType::F64, DType::I32, DType::I64, DType::C64, DType::C128] {
        check(&[sample(&[3, 45, 61]), sample(&[3, 61, 37])], 0.0, |ir, arguments| {
            let [x, y] = [arguments[0], arguments[1]].map(|operand| {
                let (mut whole, other) = (ir.mul(operand, 4.0)?, ir.reverse(operand, &[1])?);
                if dtype.is_complex() {
                    whole = ir.complex(whole, other)?;
                }
                ir.convert(whole, dtype)
            });
            let mut product = ir.dot(x?, y?)?;
            if dtype.is_complex() {
                let (real, imag) = (ir.real(product)?, ir.imag(product)?);
                product = ir.sub(real, imag)?;
            }
            ir.convert(product, DType::F32)
        });
    }
}

#[test]
fn large_windows_go_axis_by_axis() {
    for (reduction, stride) in [(Reduction::Max, 1), (Reduction::Sum, 1), (Reduction::Sum, 2)] {
        check(&[sample(&[2, 20, 23, 9])], 0.0, |ir, arguments| {
            let wide = window(9, stride, Padding::edges(4, 3));
            ir.reduce_window(
                reduction,
                arguments[0],
                vec![window(1, 2, Padding::NONE), wide, wide, Window::UNIT],
            )
        });
    }
}

#[test]
fn a_long_sum_stays_accurate() {
    let tenths = Tensor::vector(vec![0.1f32; 1_000_003]);
    check(&[tenths], 1e-5, |ir, arguments| ir.reduce_all(Reduction::Sum, arguments[0]));
    check(&[sample(&[1, 29, 31, 150])], 0.0, |ir, arguments| {
        ir.reduce(Reduction::Sum, arguments[0], &[1, 2])
    });
}

/// Expand, filter each channel, project: with windows that overlap, skip rows, and cross from image to image.
#[test]
fn pipelines_of_convolutions_are_exact() {
    for (images, size, stride, padding) in [(1, 3, 1, 1), (3, 3, 2, 1), (2, 5, 1, 4), (1, 1, 3, 0)] {
        check(&[sample(&[images, 61, 26, 4])], 0.0, |ir, arguments| {
            let [expand, filter, project] =
                [[1, 1, 4, 48], [size, size, 1, 48], [1, 1, 48, 5]].map(|dims| ir.constant(sample(&dims)));
            let wide = ir.conv(arguments[0], expand, vec![Window::UNIT; 2], 1)?;
            let wide = ir.abs(wide)?;
            let filtered =
                ir.conv(wide, filter, vec![window(size, stride, Padding::edges(padding, padding)); 2], 48)?;
            ir.conv(filtered, project, vec![Window::UNIT; 2], 1)
        });
    }
}

#[test]
fn attention_runs_head_by_head() {
    check(&[sample(&[6, 70, 8]), sample(&[6, 8, 90]), sample(&[6, 90, 9])], 1e-5, |ir, arguments| {
        let scores = ir.dot(arguments[0], arguments[1])?;
        let largest = ir.reduce_keeping(Reduction::Max, scores, &[2])?;
        let shifted = ir.sub(scores, largest)?;
        let powers = ir.exp(shifted)?;
        let totals = ir.reduce_keeping(Reduction::Sum, powers, &[2])?;
        let weights = ir.div(powers, totals)?;
        ir.dot(weights, arguments[2])
    });
}

#[test]
fn a_long_product_stays_accurate() {
    let filled = |dims: &[usize], x: f32| Tensor::from_vec(dims, vec![x; dims.iter().product()]).unwrap();
    check(&[filled(&[2, 300_000], 0.1), filled(&[300_000, 2], 1.0)], 1e-4, |ir, x| ir.dot(x[0], x[1]));
    check(&[filled(&[2, 50, 50, 120], 0.1), filled(&[50, 50, 120, 2], 1.0)], 1e-4, |ir, x| {
        ir.conv(x[0], x[1], vec![window(50, 1, Padding::NONE); 2], 1)
    });
}

#[test]
fn an_epilogue_may_read_its_product_twice() {
    check(&[sample(&[1, 3]), sample(&[20])], 0.0, |ir, arguments| {
        let weights = ir.constant(sample(&[3, 20]));
        let product = ir.dot(arguments[0], weights)?;
        let flat = ir.flatten(product)?;
        let biased = ir.add(flat, arguments[1])?;
        let row = ir.reshape(biased, &[1, 20])?;
        ir.mul(row, product)
    });
}

#[test]
fn a_very_large_depthwise_window_gets_a_padded_input() {
    check_conv(sample(&[1, 6, 6, 8]), &[33, 33, 1, 8], window(33, 1, Padding::edges(16, 16)), 8);
}

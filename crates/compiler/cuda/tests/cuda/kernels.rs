//! Sizes and ops that random programs seldom or never reach, against the interpreter.

use itertools::Itertools;
use tensorkiln_cuda::Libraries;
use tensorkiln_hlo::Program;
use tensorkiln_hlo::{BinaryOp, Builder, Op, UnaryOp};
use tensorkiln_tensor::{DType, Shape};

use crate::support::{assert_agrees, device, program};

const LOOPS: &str =
    "fn(x: f32[37, 1000], y: f32[3, 70, 90], z: i16[1000, 36], r: f32[1031, 24], w: f64[5, 4096]) {
    rows = reduce x sum [1]; columns = reduce x max [0]; all = reduce x sum [0, 1]
    middle = reduce y min [1]; ends = reduce y sum [0, 2]; narrow = reduce z sum [0]
    t = transpose y [0, 2, 1]; flat = reshape y [3, 90, 70]; turned = add t flat
    back = reverse x [1]; pooled = reduce_window y max [1, 4 stride=2 padding=(1, 2), 5 stride=3]
    top = reduce r max [1]; tops = broadcast top [1031, 24] axes=[0]; low = sub r tops; e = exp low
    total = reduce e sum [1]; totals = broadcast total [1031, 24] axes=[0]; softmax = div e totals
    s = sin w; sums = reduce s max [1]; spread = broadcast sums [5, 4096] axes=[0]; spilled = add s spread
    return rows columns all middle ends narrow turned back pooled softmax spilled
}";

const PRODUCTS: &str = "fn(a: f32[67, 200], b: f32[200, 52], bias: f32[52], c: f32[67, 52], q: f32[3, 33, 24], k: f32[3, 45, 24],
        v: f32[2, 12000], u: f32[12000, 3], h: f16[20, 40], g: bf16[40, 40], d: f64[9, 30], z: c64[6, 6], i: i8[18, 18]) {
    ab = dot a b; biases = broadcast bias [67, 52] axes=[1]; shifted = add ab biases; dense = add shifted c
    kt = transpose k [0, 2, 1]; scores = dot q kt; squashed = tanh scores
    at = transpose a [1, 0]; gradient = dot at c; deep = dot v u
    up = reverse b [0]; reversed = dot a up
    heads = transpose q [1, 0, 2]; joined = reshape heads [33, 72]; part = slice b [72, 49] starts=[1, 3] strides=[1, 1]
    odd = dot joined part; pt = transpose part [1, 0]; sevens = dot odd pt
    qt = transpose q [0, 2, 1]; gram = dot qt q; row = slice bias [24] starts=[4] strides=[1]
    rows = broadcast row [3, 24, 24] axes=[2]; batch = add gram rows
    ht = transpose h [1, 0]; half = dot h ht; brain = dot g g; dt = transpose d [1, 0]; wide = dot dt d
    zz = dot z z; ii = dot i i
    return dense squashed gradient deep reversed odd sevens batch half brain wide zz ii
}";

const CONVOLUTIONS: &str = "fn(x: f32[2, 11, 12, 8], w: f32[3, 3, 8, 20], bias: f32[20], d: f32[3, 3, 1, 8], g: f32[2, 2, 4, 6],
        p: f32[1, 1, 8, 12], line: f16[3, 20, 3], taps: f16[4, 3, 5], cube: f32[1, 5, 5, 5, 2], k: f32[2, 2, 2, 2, 3]) {
    same = conv x w [3 padding=(1, 1), 3 padding=(1, 1)] groups=1
    biases = broadcast bias [2, 11, 12, 20] axes=[3]; finished = max same biases
    uneven = conv x w [3 stride=2 padding=(0, 1), 3 stride=2 padding=(0, 1)] groups=1
    dilated = conv x w [3 dilation=3, 3 dilation=2] groups=1
    transposed = conv x w [3 padding=(2, 2, 1), 3 padding=(1, 1, 5)] groups=1
    depthwise = conv x d [3 stride=2 padding=(1, 1), 3 padding=(1, 0)] groups=8
    grouped = conv x g [2, 2] groups=2; pointwise = conv x p [1, 1] groups=1
    xt = transpose x [3, 1, 2, 0]; st = transpose transposed [1, 2, 0, 3]; dy = slice st [9, 9, 2, 4] starts=[0, 0, 0, 0] strides=[1, 1, 1, 1]
    gradient = conv xt dy [9, 9] groups=1
    one = conv line taps [4 padding=(2, 2)] groups=1; three = conv cube k [2, 2, 2 padding=(1, 0)] groups=1
    fixed = constant f32[2, 1, 8, 2] [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 0, 8]
    known = conv x fixed [2, 1] groups=1
    return finished uneven dilated transposed depthwise grouped pointwise gradient one three known
}";

const INDEXING: &str =
    "fn(x: f32[6, 40], i: i32[300, 1], u: f32[300, 40], h: u8[6], hu: u8[300], n: i64[6], nu: i64[300],
        j: i64[], image: f32[2, 9, 9, 3], shares: f32[2, 5, 4, 3]) {
    taken = gather x i axis=0 batch=0; columns = gather x i axis=1 batch=0
    replaced = scatter x i u replace; added = scatter x i u sum; largest = scatter x i u max
    bytes = scatter h i hu sum; longs = scatter n i nu sum
    block = dynamic_slice u j j [200, 36]; updated = dynamic_update_slice u x j j
    routed = scatter_to_window_max image shares [1, 3 stride=2 padding=(1, 1), 3 stride=2, 1]
    words = bitcast x u16
    return taken columns replaced added largest bytes longs block updated routed words
}";

const ORDER: &str = "fn(x: f32[3, 700], k: i8[3, 700], h: f16[300, 5], n: i64[900, 3], state: u64[3]) {
    a, b = sort k x [ascending, descending]; values, indices = top_k x descending k=150; least, places = top_k h ascending k=2
    best = arg_reduce x descending axis=1; worst = arg_reduce h ascending axis=0
    sums = scan x sum axis=1 reverse=true exclusive=true; tops = scan n max axis=0 reverse=false exclusive=false
    logs = scan x log_sum_exp axis=0 reverse=false exclusive=false
    found = search_sorted a k after_equal=true
    philox = random state philox_words count=1001; threefry = random state three_fry_words count=77
    return a b values indices least places best worst sums tops logs found philox threefry
}";

/// Its loop has stages for all blocks, a branch and a loop of its own.
pub const CONTROL: &str = "fn(x: f32[100, 120]) {
    zero = constant i32[] 0
    i, y = while zero x fn(i: i32[], y: f32[100, 120]) { n = constant i32[] 3; c = lt i n; return c } fn(i: i32[], y: f32[100, 120]) {
        one = constant i32[] 1; next = add i one
        z = case i y [
            fn(y: f32[100, 120]) { t = transpose y [1, 0]; r = reshape t [100, 120]; return r },
            fn(y: f32[100, 120]) { s = reduce y max [0]; b = broadcast s [100, 120] axes=[1]; r = sub y b; return r }]
        j, w = while i z fn(j: i32[], w: f32[100, 120]) { n = constant i32[] 2; c = lt j n; return c }
            fn(j: i32[], w: f32[100, 120]) { one = constant i32[] 1; k = add j one; r = reverse w [0]; s = add r w; return k s }
        return next w
    }
    return i y
}";

/// The host drives this loop, and the branch in it.
pub const ON_THE_HOST: &str = "fn(x: f32[4, 8]) {
    zero = constant i32[] 0
    i, y = while zero x fn(i: i32[], y: f32[4, 8]) { n = constant i32[] 3; c = lt i n; return c } fn(i: i32[], y: f32[4, 8]) {
        one = constant i32[] 1; next = add i one
        z = case i y [fn(y: f32[4, 8]) { r = neg y; return r }, fn(y: f32[4, 8]) { r = special y scaled_bessel_i0; return r }]
        return next z
    }
    return y
}";

/// Every elementwise op of these types, and every conversion from them.
fn elementwise(dtypes: &[DType]) -> Program {
    let (mut ir, mut results) = (Builder::new(), Vec::new());
    for &dtype in dtypes {
        let [x, y] = [(); 2].map(|()| ir.parameter(Shape::new(dtype, &[61]).unwrap()));
        let unary = UnaryOp::ALL.iter().filter(|op| op.result(dtype).is_some()).map(|&op| (Op::Unary(op), 1));
        let binary =
            BinaryOp::ALL.iter().filter(|op| op.result(dtype).is_some()).map(|&op| (Op::Binary(op), 2));
        let targets = [DType::Bool, DType::I8, DType::U64, DType::BF16, DType::F64, DType::C64];
        for (op, arity) in unary.chain(binary).chain(targets.map(|to| (Op::Convert(to), 1))) {
            results.push(ir.push(op, &[x, y][..arity]).unwrap());
        }
    }
    ir.finish(&results).into()
}

pub fn all_programs() -> Vec<Program> {
    let written = [LOOPS, PRODUCTS, CONVOLUTIONS, INDEXING, ORDER, CONTROL].map(program);
    written.into_iter().chain([elementwise(&ELEMENT_TYPES)]).collect_vec()
}

/// One of each kind. Random programs have the others.
const ELEMENT_TYPES: [DType; 7] =
    [DType::Bool, DType::I8, DType::U64, DType::F16, DType::F32, DType::F64, DType::C64];

#[test]
fn every_elementwise_op_keeps_the_edge_cases() {
    assert_agrees(device(Libraries::Never), elementwise(&ELEMENT_TYPES), true);
}

#[test]
fn loops_reduce_transpose_and_run_in_bands() {
    assert_agrees(device(Libraries::Never), program(LOOPS), true);
}

#[test]
fn generated_products_take_any_layout() {
    assert_agrees(device(Libraries::Never), program(PRODUCTS), false);
    assert_agrees(device(Libraries::Never), program(CONVOLUTIONS), false);
}

#[test]
fn the_libraries_get_the_right_layouts() {
    assert_agrees(device(Libraries::Always), program(PRODUCTS), false);
    assert_agrees(device(Libraries::Always), program(CONVOLUTIONS), false);
}

#[test]
fn indices_clamp_and_the_last_update_wins() {
    assert_agrees(device(Libraries::Never), program(INDEXING), true);
}

#[test]
fn sorts_are_stable_and_scans_share_long_lines() {
    assert_agrees(device(Libraries::Never), program(ORDER), false);
    assert_agrees(device(Libraries::Never), program(ORDER), true);
}

#[test]
fn control_flow_runs_on_the_card_or_from_the_host() {
    assert_agrees(device(Libraries::Never), program(CONTROL), false);
    assert_agrees(device(Libraries::Never), program(ON_THE_HOST), false);
}

//! How each op is written: its name, its operands, its plain fields, and then its `key=value` fields.

use tensorkiln_error::{Result, invalid};

use super::fields::Field;
use super::parser::Parser;
use super::printer::Printer;
use crate::{Algorithm, BinaryOp, Comparison, Convolution, MatrixOp, Op, Scan, UnaryOp};

/// Each row's form serves as the pattern when printing and as the expression when parsing.
macro_rules! syntax {
    ($($name:literal $($plain:ident)* $(, $key:ident)* => ($($form:tt)*);)*) => {
        impl Op {
            /// The op's name in the text form.
            #[allow(unused_variables, reason = "the patterns are those that printing uses")]
            pub fn name(&self) -> &'static str {
                match self {
                    Op::Parameter { .. } => "parameter",
                    Op::Unary(op) => op.name(),
                    Op::Binary(op) => op.name(),
                    Op::Compare(op) => op.name(),
                    $($($form)* => $name,)*
                }
            }
        }

        pub(super) fn print_op(out: &mut Printer, op: &Op, operands: &str) {
            match op {
                Op::Parameter { .. } => unreachable!("parameters are printed with their computation"),
                Op::Unary(op) => out.write(format_args!("{}{operands}", op.name())),
                Op::Binary(op) => out.write(format_args!("{}{operands}", op.name())),
                Op::Compare(op) => out.write(format_args!("{}{operands}", op.name())),
                $($($form)* => {
                    out.write(format_args!("{}{operands}", $name));
                    $(out.write(" "); $plain.print(out);)*
                    $(out.write(concat!(" ", stringify!($key), "=")); $key.print(out);)*
                })*
            }
        }

        /// Reads the fields of the op called `name`.
        pub(super) fn parse_op(parser: &mut Parser, name: &str) -> Result<Op> {
            // A function for each op keeps the stack frame small, which nested regions multiply.
            let parse: fn(&mut Parser) -> Result<Op> = match name {
                $($name => |_parser| {
                    $(let $plain = Field::parse(_parser)?;)*
                    $(let $key = keyed(_parser, stringify!($key))?;)*
                    Ok($($form)*)
                },)*
                _ => return elementwise(name).ok_or_else(|| invalid!("there is no op `{name}`")),
            };
            parse(parser)
        }
    };
}

syntax! {
    "constant" tensor => (Op::Constant(tensor));
    "iota" shape, axis => (Op::Iota { shape, axis });
    "select" => (Op::Select);
    "convert" dtype => (Op::Convert(dtype));
    "bitcast" dtype => (Op::Bitcast(dtype));

    "broadcast" dims, axes => (Op::Broadcast { dims, axes });
    "reshape" dims => (Op::Reshape { dims });
    "transpose" permutation => (Op::Transpose { permutation });
    "slice" dims, starts, strides => (Op::Slice { starts, strides, dims });
    "reverse" axes => (Op::Reverse { axes });
    "concat", axis => (Op::Concat { axis });
    "pad" padding => (Op::Pad(padding));
    "dynamic_slice" dims => (Op::DynamicSlice { dims });
    "dynamic_update_slice" => (Op::DynamicUpdateSlice);
    "gather", axis, batch => (Op::Gather { axis, batch });
    "scatter" combine => (Op::Scatter { combine });

    "reduce" reduction axes => (Op::Reduce { reduction, axes });
    "reduce_window" reduction windows => (Op::ReduceWindow { reduction, windows });
    "scatter_to_window_max" windows => (Op::ScatterToWindowMax { windows });
    "dot" => (Op::Dot);
    "conv" windows, groups => (Op::Conv(Convolution { windows, groups }));

    "while" condition body => (Op::While { condition, body });
    "case" branches => (Op::Case { branches });
    "check" check => (Op::Check(check));
    "assigned", variable => (Op::Assigned { variable });
    "send" channel => (Op::Send { channel });
    "recv" channel shape => (Op::Recv { channel, shape });

    "arg_reduce" direction, axis => (Op::Algorithm(Algorithm::ArgReduce { direction, axis }));
    "scan" fold, axis, reverse, exclusive => (Op::Algorithm(Algorithm::Scan(Scan { fold, axis, reverse, exclusive })));
    "sort" keys => (Op::Algorithm(Algorithm::Sort { keys }));
    "top_k" direction, k => (Op::Algorithm(Algorithm::TopK { k, direction }));
    "search_sorted", after_equal => (Op::Algorithm(Algorithm::SearchSorted { after_equal }));
    "fft" kind, length => (Op::Algorithm(Algorithm::Fft { kind, length }));
    "special" function => (Op::Algorithm(Algorithm::Special(function)));
    "random" distribution, count => (Op::Algorithm(Algorithm::Random { distribution, count }));

    "cholesky" => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Cholesky)));
    "triangular_solve", lower, unit_diagonal =>
        (Op::Algorithm(Algorithm::Matrix(MatrixOp::TriangularSolve { lower, unit_diagonal })));
    "lu" => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Lu)));
    "lapack_lu" => (Op::Algorithm(Algorithm::Matrix(MatrixOp::LapackLu)));
    "qr" => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Qr)));
    "householder_product", columns => (Op::Algorithm(Algorithm::Matrix(MatrixOp::HouseholderProduct { columns })));
    "householder_apply", adjoint => (Op::Algorithm(Algorithm::Matrix(MatrixOp::HouseholderApply { adjoint })));
    "pivoted_qr" => (Op::Algorithm(Algorithm::Matrix(MatrixOp::PivotedQr)));
    "hessenberg" => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Hessenberg)));
    "tridiagonal" => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Tridiagonal)));
    "schur" => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Schur)));
    "eig", left, right => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Eig { left, right })));
    "eigh", vectors => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Eigh { vectors })));
    "svd", vectors => (Op::Algorithm(Algorithm::Matrix(MatrixOp::Svd { vectors })));
    "tridiagonal_solve", pivoting => (Op::Algorithm(Algorithm::Matrix(MatrixOp::TridiagonalSolve { pivoting })));
}

fn elementwise(name: &str) -> Option<Op> {
    let binary = || BinaryOp::from_name(name).map(Op::Binary);
    UnaryOp::from_name(name)
        .map(Op::Unary)
        .or_else(binary)
        .or_else(|| Comparison::from_name(name).map(Op::Compare))
}

fn keyed<T: Field>(parser: &mut Parser, key: &str) -> Result<T> {
    parser.expect(key)?;
    parser.expect("=")?;
    T::parse(parser)
}

use std::sync::Arc;

use tensorkiln_graph::{Attrs, DataType, FuncRef, Port};
use tensorkiln_tensor::DType;

use crate::{assert_fails, parse};

const GRAPH: &str = "
    node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_INT32 } } }
    node { name: 'call' op: 'Positions' input: 'x' attr { key: 'U' value { type: DT_INT32 } } }
    library {
      function {
        signature {
          name: 'Positions'
          input_arg { name: 'values' type_attr: 'U' }
          output_arg { name: 'positions' type: DT_INT32 }
          attr { name: 'U' type: 'type' }
        }
        node_def { name: 'unique' op: 'Unique' input: 'values' attr { key: 'T' value { placeholder: 'U' } } }
        ret { key: 'positions' value: 'unique:idx:0' }
        control_ret { key: 'effect' value: 'unique' }
      }
      function {
        signature { name: 'Outer' input_arg { name: 'a' type: DT_INT32 } output_arg { name: 'b' type: DT_INT32 } }
        node_def { name: 'inner' op: 'Positions' input: 'a' attr { key: 'U' value { type: DT_INT32 } } }
        ret { key: 'b' value: 'inner:positions:0' }
      }
      function { signature { name: 'Broken' output_arg { name: 'y' type: DT_INT32 } } ret { key: 'y' value: 'gone:y:0' } }
    }";

#[test]
fn a_body_is_resolved_with_the_caller_s_attrs() {
    let graph = parse(GRAPH).unwrap();
    let reference = FuncRef { name: "Positions".into(), attrs: Attrs::new().with("U", DType::F64) };
    let function = graph.library.function(&reference).unwrap();
    assert_eq!(function.arg_types, [DataType::from(DType::F64)]);
    assert_eq!(function.body[1].attr("T"), Ok(DType::F64));
    assert_eq!(function.body[1].inputs, [Port::new(function.args[0], 0)]);
    assert_eq!((&function.results[..], &function.control_results[..]), (&[Port::new(1, 1)][..], &[1][..]));
    assert!(Arc::ptr_eq(&function, &graph.library.function(&reference).unwrap()));
}

#[test]
fn a_function_used_as_an_op_becomes_a_call() {
    let graph = parse(GRAPH).unwrap();
    let call = &graph.body[1];
    assert_eq!((call.op.as_str(), call.output_count, call.validate()), ("PartitionedCall", 1, Ok(())));
    assert_eq!(call.attr::<&FuncRef>("f").unwrap().attrs.get("U"), Ok(DType::I32));
    assert_eq!(graph.library.function(&FuncRef::new("Outer")).unwrap().results, [Port::new(1, 0)]);
}

#[test]
fn a_broken_function_fails_only_when_asked_for() {
    let library = &parse(GRAPH).unwrap().library;
    assert_fails(library.function(&FuncRef::new("Broken")), "does not exist\n  function: Broken");
    assert_fails(library.function(&FuncRef::new("Absent")), "no function \"Absent\"");
}

#[test]
fn a_list_argument_counts_each_time_that_it_is_used() {
    let graph = parse(&format!(
        "node {{ name: 'n' op: 'NoOp' }}
         library {{ function {{
             signature {{
                 name: 'f' input_arg {{ name: 'x' type: DT_FLOAT number_attr: 'N' }}
                 attr {{ name: 'N' type: 'int' default_value {{ i: 10000 }} }}
             }}
             node_def {{ name: 'n' op: 'NoOp' {} }}
         }} }}",
        "input: '^x' ".repeat(2000)
    ));
    assert_fails(
        graph.unwrap().library.function(&FuncRef::new("f")),
        "more than 16777216 inputs and outputs",
    );
}

#[test]
fn an_attr_cannot_double_without_end() {
    let graph = parse(
        "node { name: 'n' op: 'NoOp' }
         library { function {
             signature { name: 'f' attr { name: 'g' type: 'func' } }
             node_def { name: 'n' op: 'NoOp' attr { key: 'next' value { func {
                 name: 'f'
                 attr { key: 'g' value { func {
                     name: 'pair' attr { key: 'a' value { placeholder: 'g' } } attr { key: 'b' value { placeholder: 'g' } }
                 } } }
             } } } }
         } }",
    );
    let (library, first) = (&graph.unwrap().library, Attrs::new().with("g", FuncRef::new("leaf")));
    let next = |reference, _| library.function(&reference)?.body[0].attr::<&FuncRef>("next").cloned();
    assert_fails(
        (0..20).try_fold(FuncRef { name: "f".into(), attrs: first }, next),
        "more than 256 functions",
    );
}

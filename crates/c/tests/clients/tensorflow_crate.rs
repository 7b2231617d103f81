//! A program that knows only the `tensorflow` crate. `scripts/check-clients` builds it, and gives it `tests/fixtures`.

use tensorflow::{
    Code, Graph, ImportGraphDefOptions, SavedModelBundle, Session, SessionOptions, SessionRunArgs, Status,
    Tensor, TensorType,
};

/// Calls a signature that has one input and one output.
fn call<T: TensorType>(
    model: &SavedModelBundle,
    graph: &Graph,
    name: &str,
    x: Tensor<T>,
) -> Result<Tensor<T>, Status> {
    let signature = model.meta_graph_def().get_signature(name)?;
    let [input, output] =
        [signature.inputs(), signature.outputs()].map(|all| all.values().next().unwrap().name());
    let mut call = SessionRunArgs::new();
    call.add_feed(&graph.operation_by_name_required(&input.name)?, input.index, &x);
    let token = call.request_fetch(&graph.operation_by_name_required(&output.name)?, output.index);
    model.session.run(&mut call)?;
    call.fetch(token)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fixtures = std::env::args().nth(1).ok_or("name the folder of the fixtures")?;
    let row = Tensor::new(&[1, 3]).with_values(&[1f32, 2.0, 3.0])?;

    let mut graph = Graph::new();
    let model =
        SavedModelBundle::load(&SessionOptions::new(), ["serve"], &mut graph, format!("{fixtures}/tf2"))?;
    assert_eq!(call(&model, &graph, "serving_default", row.clone())?[..], [22.5, 27.5]);
    let texts = ["clay".to_owned(), "glaze ".repeat(20)];
    assert_eq!(call(&model, &graph, "echo", Tensor::new(&[2]).with_values(&texts)?)?[..], texts);
    let error = call(&model, &graph, "serving_default", Tensor::<f32>::new(&[1, 2])).unwrap_err();
    assert_eq!(error.code(), Code::InvalidArgument);

    let mut graph = Graph::new();
    graph
        .import_graph_def(&std::fs::read(format!("{fixtures}/frozen.pb"))?, &ImportGraphDefOptions::new())?;
    let (x, y) = (graph.operation_by_name_required("x")?, graph.operation_by_name_required("y")?);
    assert_eq!(graph.tensor_shape(y.clone())?, Some(vec![None, Some(2)]).into());
    let mut call = SessionRunArgs::new();
    call.add_feed(&x, 0, &row);
    let token = call.request_fetch(&y, 0);
    Session::new(&SessionOptions::new(), &graph)?.run(&mut call)?;
    assert_eq!(call.fetch::<f32>(token)?[..], [22.5, 27.5]);
    assert_eq!(graph.new_operation("NoOp", "new")?.finish().unwrap_err().code(), Code::Unimplemented);

    println!("the tensorflow crate ran both models");
    Ok(())
}

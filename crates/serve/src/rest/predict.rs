//! `:predict`, with tensors by rows (`instances`, `predictions`) or by columns (`inputs`, `outputs`).

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln::unstable::arrays::{TensorExt, TensorSpecExt};
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::{Result, Tensor};

use crate::backlog::Share;
use crate::call::{Call, Function, Outputs};
use crate::json::{Column, Reader, write};
use crate::models::Catalog;
use crate::proto::ModelSpec;
use crate::server::{Server, offload};
use crate::status;

#[derive(Clone, Copy)]
enum Form {
    Rows,
    Columns,
}

pub async fn answer(
    server: &Arc<Server>,
    spec: ModelSpec,
    body: Bytes,
    share: &Arc<Share>,
) -> status::Result<Vec<u8>> {
    let (catalog, lender) = (server.catalog.clone(), share.clone());
    let (call, form) = offload(body.len(), move || read(&catalog, spec, &body, &lender)).await?;
    let outputs = server.scheduler.run(call, share).await?;
    offload(outputs.size(), move || Ok(write_response(&outputs, form)?)).await
}

fn read(catalog: &Catalog, spec: ModelSpec, body: &[u8], share: &Share) -> status::Result<(Call, Form)> {
    let [signature, instances, inputs] = Reader::members(body, ["signature_name", "instances", "inputs"])?;
    let spec = super::with_signature(spec, signature)?;
    let function = Function::new(catalog.find(&spec)?, &spec.signature_name)?;
    let dtypes = function.signature().inputs().iter().filter_map(|input| input.element_type().ok());
    let widest = dtypes.map(Column::element_bytes).max().unwrap_or(0);
    share.lend(super::count(body, b',').saturating_mul(widest), || read_call(function, instances, inputs))
}

fn read_call(
    function: Function,
    instances: Option<Reader>,
    inputs: Option<Reader>,
) -> status::Result<(Call, Form)> {
    let mut columns = Columns::new(&function);
    let (rows, form) = match (instances, inputs) {
        (Some(mut instances), None) => (Some(columns.read_rows(&mut instances)?), Form::Rows),
        (None, Some(mut inputs)) => {
            (columns.read(&mut inputs, 0, Form::Columns).map(|()| None)?, Form::Columns)
        }
        (None, None) => return Err(invalid!("Missing 'inputs' or 'instances' key").into()),
        (Some(_), Some(_)) => {
            return Err(invalid!("a request has 'inputs' or 'instances', but not both").into());
        }
    };
    let tensors = columns.finish(rows)?;
    Ok((function.bind(tensors)?, form))
}

/// The inputs of a signature, as far as they have been read.
struct Columns<'a> {
    function: &'a Function,
    /// Each with the number of values that it has.
    columns: Vec<Option<(Column, usize)>>,
}

impl<'a> Columns<'a> {
    fn new(function: &'a Function) -> Self {
        Self { function, columns: function.signature().inputs().iter().map(|_| None).collect() }
    }

    fn read_rows(&mut self, json: &mut Reader) -> Result<usize> {
        ensure!(json.is_array(), "'instances' must be a list, but is {}", json.excerpt());
        let (mut row, mut are_named) = (0, None);
        json.array(|json| {
            let is_named = json.is_object();
            ensure!(
                *are_named.get_or_insert(is_named) == is_named,
                "'instances' mixes objects and plain values"
            );
            self.read(json, row, Form::Rows)
                .map_err(|error| error.context(format_args!("instance {row}")))?;
            row += 1;
            Ok(())
        })?;
        ensure!(row > 0, "No values in 'instances' array");
        Ok(row)
    }

    /// Reads an object of named values, or the value of the only input.
    fn read(&mut self, json: &mut Reader, row: usize, form: Form) -> Result<()> {
        if !json.is_object() {
            let inputs = self.function.signature().inputs();
            ensure!(inputs.len() == 1, "expected an object with the inputs: {}", inputs.iter().format(", "));
            return self.read_input(json, 0, row);
        }
        json.object(|json, name| match (self.function.input_position(name), form) {
            (Ok(position), _) => self.read_input(json, position, row),
            // TensorFlow Serving looks up the names that it wants, so its clients may send others.
            (Err(_), Form::Columns) => json.skip(),
            (Err(error), Form::Rows) => Err(error),
        })?;
        let lacking =
            self.columns.iter().position(|column| column.as_ref().is_some_and(|(_, count)| *count <= row));
        lacking.map_or(Ok(()), |position| {
            Err(invalid!("Missing named input: {}", self.function.signature().inputs()[position]))
        })
    }

    fn read_input(&mut self, json: &mut Reader, position: usize, row: usize) -> Result<()> {
        let input = &self.function.signature().inputs()[position];
        let mut read = || {
            let (column, count) = match &mut self.columns[position] {
                Some(begun) => begun,
                absent => absent.insert((Column::new(input.element_type()?)?, 0)),
            };
            ensure!(*count >= row, "the instances before this one lack it");
            ensure!(*count == row, "it is given twice");
            *count += 1;
            column.read(json)
        };
        read().map_err(|error| error.context(format_args!("input {:?}", input.name())))
    }

    fn finish(self, rows: Option<usize>) -> Result<Vec<Option<Tensor>>> {
        self.columns
            .into_iter()
            .map(|column| column.map(|(column, _)| column.finish(rows)).transpose())
            .collect()
    }
}

fn write_response(outputs: &Outputs, form: Form) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(256);
    out.extend_from_slice(match form {
        Form::Rows => b"{\"predictions\":",
        Form::Columns => b"{\"outputs\":",
    });
    let rows = match form {
        Form::Rows => Some(row_count(outputs)?),
        Form::Columns => None,
    };
    match rows {
        Some(rows) if outputs.tensors.len() > 1 => {
            out.push(b'[');
            for row in 0..rows {
                out.extend((row > 0).then_some(b','));
                write_outputs(&mut out, outputs, |tensor| tensor.row(row))?;
            }
            out.push(b']');
        }
        _ => write_outputs(&mut out, outputs, |tensor| Ok(tensor.clone()))?,
    }
    out.extend_from_slice(b"}\n");
    Ok(out)
}

fn row_count(outputs: &Outputs) -> Result<usize> {
    match outputs.tensors.iter().map(|tensor| tensor.shape().first()).all_equal_value() {
        Ok(Some(&rows)) => outputs.tensors.iter().try_for_each(write::check_size).map(|()| rows),
        _ => Err(invalid!(
            "'instances' needs outputs of one batch size, but they are: {}; send 'inputs' instead",
            outputs
                .named()
                .format_with(", ", |(name, tensor), f| f(&format_args!("{name} {}", tensor.label())))
        )),
    }
}

/// A part of each output by its name, or of the only output by itself.
fn write_outputs(
    out: &mut Vec<u8>,
    outputs: &Outputs,
    part: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<()> {
    let are_named = outputs.tensors.len() != 1;
    out.extend(are_named.then_some(b'{'));
    for (index, (name, tensor)) in outputs.named().enumerate() {
        if are_named {
            out.extend((index > 0).then_some(b','));
            write::string(out, name.as_bytes());
            out.push(b':');
        }
        write::tensor(out, &part(tensor)?, name.ends_with("_bytes"))?;
    }
    out.extend(are_named.then_some(b'}'));
    Ok(())
}

//! Reading and writing files, and printing.

use std::io::{Write, stderr, stdout};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use tensorkiln_error::{Result, invalid};
use tensorkiln_graph::replace_whole;
use tensorkiln_tensor::{ByteString, Tensor};

use crate::text::{StringsBuilder, write_flat};
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("ReadFile", |cx| {
        let contents = cx.host.files.read(&cx.scalar::<ByteString>("filename")?, cx.budget)?;
        cx.output(Tensor::scalar(ByteString::from(contents)))
    });
    ops.add("WriteFile", |cx| {
        let contents = cx.scalar::<ByteString>("contents")?;
        let path = cx.host.files.place_to_write(&cx.scalar::<ByteString>("filename")?)?;
        replace_whole(&path, |file| file.write_all(&contents))
    });
    ops.add_prepared("Print", |_| Ok(AtomicI64::new(0)), print_tensors);
    ops.add("PrintV2", print_text);
    ops.add("Timestamp", |cx| {
        cx.output(Tensor::scalar(
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
        ))
    });
}

/// A closed stream is no reason to fail a call.
fn emit(mut stream: impl Write, text: &[u8]) {
    stream.write_all(text).and_then(|()| stream.flush()).ok();
}

fn print_tensors(runs: &AtomicI64, cx: &mut Call) -> Result<()> {
    let (first_n, summarize): (i64, i64) = (cx.attr("first_n")?, cx.attr("summarize")?);
    if first_n < 0 || runs.fetch_add(1, Ordering::Relaxed) < first_n {
        let mut line = StringsBuilder::new(cx.budget);
        line.append(cx.attr("message")?)?;
        for tensor in cx.inputs("data")? {
            line.append(b"[")?;
            write_flat(&tensor, summarize.try_into().unwrap_or(usize::MAX), &mut line)?;
            line.append(b"]")?;
        }
        line.append(b"\n")?;
        emit(stderr(), line.text());
    }
    cx.output(cx.value("input")?.clone())
}

fn print_text(cx: &mut Call) -> Result<()> {
    let text = [&cx.scalar::<ByteString>("input")?, cx.attr::<&[u8]>("end")?].concat();
    match cx.attr("output_stream")? {
        "stdout" => emit(stdout(), &text),
        "stderr" | "log(info)" | "log(warning)" | "log(error)" => emit(stderr(), &text),
        file if file.starts_with("file://") => {
            return Err(tensorkiln_error::unsupported!("a model may not write to {file:?}"));
        }
        other => return Err(invalid!("{other:?} is not an output stream")),
    }
    Ok(())
}

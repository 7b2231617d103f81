use std::fs;

use tensorkiln_error::{Result, unsupported};
use tensorkiln_graph::{Checkpoint, Files, Literal, encode_tensor};
use tensorkiln_hlo::{Context, text};
use tensorkiln_stablehlo::{Call, Module};
use tensorkiln_tensor::Shape;

use crate::program::compile_and_run;
use crate::tolerate;

/// The input is the length of a shard in two bytes, that shard, and an index. The shard is there under the names of
/// a first and of a second one.
pub fn checkpoint(input: &[u8], context: &Context) -> Result<()> {
    let parts = input
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u16::from_le_bytes(*len).into()));
    let Some((shard, index)) = parts else { return Ok(()) };
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("c.index"), index).unwrap();
    let files = Files::in_folders(vec![folder.path().into()]);
    let checkpoint =
        Checkpoint::named(folder.path().join("c").as_os_str().as_encoded_bytes(), &files, context.budget)?;
    for name in ["c.data-00000-of-00001", "c.data-00000-of-00002", "c.data-00001-of-00002"] {
        fs::write(folder.path().join(name), shard).unwrap();
    }
    for name in checkpoint.names() {
        let Some(shape) = tolerate(checkpoint.shape(name)) else { continue };
        if let Some(tensor) = tolerate(checkpoint.read(name)) {
            assert_eq!(*tensor.shape(), shape);
        }
        let sizes: String = shape.dims().iter().map(|size| format!("{size} ")).collect();
        let middle: Vec<_> = shape.dims().iter().map(|size| format!("{},{}", size / 3, size / 2)).collect();
        tolerate(checkpoint.read_slice(name, &(sizes + &middle.join(":"))));
    }
    Ok(())
}

/// What is decoded must come back the same from being encoded.
pub fn tensor_proto(input: &[u8], context: &Context) -> Result<()> {
    let literal = Literal::from_proto(input.to_vec().into());
    let splat = tolerate(literal.splat()).flatten();
    let tensor = literal.tensor_within(context.budget)?;
    assert_eq!(*tensor.shape(), literal.shape()?);
    if let Some(splat) = splat {
        assert!(splat == tensor.reshaped(&[tensor.len()])?.row(tensor.len() - 1)?);
    }
    if tensor.len() < 1000 {
        assert!(Literal::from_proto(encode_tensor(&tensor)?.into()).tensor()? == tensor);
    }
    Ok(())
}

pub fn stablehlo(input: &[u8], context: &Context) -> Result<()> {
    let module = Module::read(input)?;
    let foreign_functions = &mut |_, _: &[Shape]| Err(unsupported!("there is no function to call"));
    let arguments = &module.argument_shapes(4)?;
    compile_and_run(
        module.specialize(Call { arguments, platform: None, checks_shapes: true, foreign_functions })?,
        context,
    )
}

/// What is parsed must pass the verifier, and come back the same from being printed.
pub fn hlo_text(input: &[u8], context: &Context) -> Result<()> {
    let computation = text::parse(&String::from_utf8_lossy(input), &[])?;
    tensorkiln_hlo::verify(&computation).unwrap();
    let (printed, constants) = text::print(&computation);
    assert_eq!(text::parse(&printed, &constants).unwrap().to_string(), printed);
    // A check may ask to fail with that kind of error.
    if printed.contains("internal") { Ok(()) } else { compile_and_run(computation, context) }
}

use std::iter::zip;
use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use tensorkiln::unstable::arrays::TensorExt;
use tensorkiln::{Options, Result, Tensor};

use crate::arguments::LoadArguments;
use crate::arrays;
use crate::call::CallArguments;
use crate::print::print_lines;
use crate::progress;

/// Run a model once
#[derive(Args)]
#[command(after_help = "Examples:
  tensorkiln run examples/digits/model --input images=examples/digits/images.npy
  tensorkiln run my_model --signature classify --inputs in.npz --output out.npz
  tensorkiln run my_model --input photo=@cat.jpg --input top=5
  tensorkiln run my_module --function __call__ --input x=x.npy --input training=false
  tensorkiln run frozen.pb --input 'x=[[1, 2, 3]]' --fetch logits:0")]
pub struct Run {
    #[command(flatten)]
    load: LoadArguments,

    #[command(flatten)]
    call: CallArguments,

    /// Write the outputs to a .npz or a .json file instead of printing a summary
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// After the call, write the variables as a checkpoint
    #[arg(long, value_name = "PREFIX")]
    save_checkpoint: Option<PathBuf>,
}

impl Run {
    pub fn execute(&self, options: Options) -> Result<()> {
        let model = self.load.load(options)?;
        let call = self.call.resolve(&model)?;
        let outputs =
            zip(call.output_names.iter().map(String::as_str), progress::during("running", || call.run())?);
        self.save_checkpoint.iter().try_for_each(|prefix| model.save_checkpoint(prefix))?;
        match &self.output {
            Some(path) => arrays::write_named(path, outputs.collect()),
            None => print_lines(outputs.flat_map(|(name, tensor)| describe(name, &tensor))),
        }
    }
}

const SHOWN_ROWS: usize = 6;
const SHOWN_COLUMNS: usize = 10;

/// A heading, then the first elements of the first rows.
fn describe(name: &str, tensor: &Tensor) -> Vec<String> {
    let mut lines = vec![format!("{name}: {}", tensor.label())];
    let width = tensor.shape().last().copied().unwrap_or(1);
    if tensor.shape().len() < 2 || tensor.is_empty() {
        lines.push(format!("  {}", tensor.summary(SHOWN_COLUMNS)));
    } else {
        for start in (0..tensor.len()).step_by(width).take(SHOWN_ROWS) {
            let shown = (0..width.min(SHOWN_COLUMNS)).map(|column| tensor.format_element(start + column));
            lines.push(format!(
                "  [{}{}]",
                shown.format(", "),
                if width > SHOWN_COLUMNS { ", ..." } else { "" }
            ));
        }
    }
    let more_rows = tensor.len() > width * SHOWN_ROWS;
    if more_rows {
        lines.push("  ...".to_owned());
    }
    if more_rows || width > SHOWN_COLUMNS {
        lines.extend(statistics(tensor));
    }
    lines
}

fn statistics(tensor: &Tensor) -> Option<String> {
    let values = tensor.to_f64s().ok()?;
    let numbers = || values.iter().enumerate().filter(|(_, value)| !value.is_nan());
    let Some((least, greatest)) = numbers().minmax_by(|a, b| a.1.total_cmp(b.1)).into_option() else {
        return (!values.is_empty()).then(|| "  all NaN".to_owned());
    };
    let (least, greatest) = (tensor.format_element(least.0), tensor.format_element(greatest.0));
    let count = numbers().count();
    let mean = (numbers().map(|(_, value)| value).sum::<f64>() / count as f64) as f32;
    let nans = if count < values.len() { format!(", {} NaN", values.len() - count) } else { String::new() };
    Some(format!("  min {least}, max {greatest}, mean {mean:?}{nans}"))
}

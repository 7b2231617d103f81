//! Shows progress on standard error, if that is a terminal that no log is written to.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tensorkiln::Result;
use tracing::Level;

/// Runs `work` beside a spinner and a clock.
pub fn during<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    let _spinner = start("{spinner} {msg} {elapsed}", activity).inspect(|spinner| {
        spinner.tick();
        spinner.enable_steady_tick(Duration::from_millis(100));
    });
    work()
}

/// Collects samples for `duration`, or until `sample` says that there is no room for more. There is at least one.
pub fn repeat<T>(duration: Duration, mut sample: impl FnMut() -> Result<(T, bool)>) -> Result<Vec<T>> {
    const STEPS: u64 = 100;
    // It is drawn between samples, and has no thread to disturb them.
    let bar = start("{msg} [{bar:30}] {percent}%", "timing").inspect(|bar| bar.set_length(STEPS));
    let (start, mut samples) = (Instant::now(), Vec::new());
    loop {
        let (sample, has_room) = sample()?;
        samples.push(sample);
        let elapsed = start.elapsed();
        if elapsed >= duration || !has_room {
            return Ok(samples);
        }
        let position = (STEPS as f64 * elapsed.div_duration_f64(duration)) as u64;
        if let Some(bar) = bar.as_ref().filter(|bar| bar.position() != position) {
            bar.set_position(position);
        }
    }
}

/// The bar is erased when it is dropped.
fn start(template: &str, activity: &'static str) -> Option<ProgressBar> {
    (stderr().is_terminal() && !tracing::enabled!(Level::DEBUG)).then(|| {
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
        bar.with_message(activity).with_finish(ProgressFinish::AndClear)
    })
}

//! Prometheus metrics. Those that TensorFlow Serving has keep its names, labels and buckets.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, TextEncoder,
    exponential_buckets, register_histogram, register_histogram_vec, register_int_counter,
    register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};

use crate::status::{Code, code_name};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::register().expect("the names are valid"));

pub struct Metrics {
    requests: IntCounterVec,
    request_latency: HistogramVec,
    call_latency: HistogramVec,
    calls: IntCounter,
    call_micros: IntCounter,
    call_times: Histogram,
    batches: IntCounter,
    queue_latency: Histogram,
    batch_rows: HistogramVec,
    loads: IntCounterVec,
    versions: IntGaugeVec,
    queued: IntGauge,
    pub in_flight: IntGauge,
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        let micros = rounded_buckets(10.0, 1.8, 33)?;
        Ok(Self {
            requests: register_int_counter_vec!(
                ":tensorflow:serving:request_count",
                "Requests that have ended.",
                &["model_name", "status"]
            )?,
            request_latency: register_histogram_vec!(
                ":tensorflow:serving:request_latency",
                "Microseconds from a successful request to its response.",
                &["model_name", "API", "entrypoint"],
                micros.clone()
            )?,
            call_latency: register_histogram_vec!(
                ":tensorflow:serving:runtime_latency",
                "Microseconds that a call or a batch ran.",
                &["model_name", "API", "runtime"],
                micros
            )?,
            calls: register_int_counter!(":tensorflow:core:graph_runs", "Calls and batches that have run.")?,
            call_micros: register_int_counter!(
                ":tensorflow:core:graph_run_time_usecs",
                "Microseconds that all calls and batches ran."
            )?,
            call_times: register_histogram!(
                ":tensorflow:core:graph_run_time_usecs_histogram",
                "Microseconds that a call or a batch ran.",
                rounded_buckets(1000.0, 2.0, 20)?
            )?,
            batches: register_int_counter!(
                ":tensorflow:serving:batching_session:wrapped_run_count",
                "Batches that have run."
            )?,
            queue_latency: register_histogram_vec!(
                ":tensorflow:serving:batching_session:queuing_latency",
                "Microseconds that a request waited for its batch to start.",
                &["thread_pool_name"],
                rounded_buckets(100.0, 1.2, 52)?
            )?
            .with_label_values(&[""]),
            batch_rows: register_histogram_vec!(
                "tensorkiln_batch_rows",
                "Rows in a batch, with its padding.",
                &["model_name"],
                exponential_buckets(1.0, 2.0, 12)?
            )?,
            loads: register_int_counter_vec!(
                "tensorkiln_version_loads_total",
                "Attempts to load a version.",
                &["model_name", "status"]
            )?,
            versions: register_int_gauge_vec!(
                "tensorkiln_served_version",
                "1 for each version that is served.",
                &["model_name", "version"]
            )?,
            queued: register_int_gauge!("tensorkiln_queued_requests", "Requests that wait for a thread.")?,
            in_flight: register_int_gauge!("tensorkiln_requests_in_flight", "Requests that have not ended.")?,
        })
    }

    pub fn request_ended(&self, model: &str, api: &str, entrypoint: &str, code: Code, time: Duration) {
        self.requests.with_label_values(&[model, code_name(code)]).inc();
        if code == Code::Ok {
            self.request_latency
                .with_label_values(&[model, api, entrypoint])
                .observe(time.as_secs_f64() * 1e6);
        }
    }

    /// `rows` is zero for a call that batching does not apply to.
    pub fn call_ended(&self, model: &str, api: &str, rows: usize, time: Duration) {
        /// TensorFlow Serving's word for a session, whatever release wrote the model.
        const RUNTIME: &str = "TF1";
        let micros = time.as_secs_f64() * 1e6;
        self.call_latency.with_label_values(&[model, api, RUNTIME]).observe(micros);
        self.calls.inc();
        self.call_micros.inc_by(micros.round() as u64);
        self.call_times.observe(micros);
        if rows > 0 {
            self.batches.inc();
            self.batch_rows.with_label_values(&[model]).observe(rows as f64);
        }
    }

    pub fn left_batch_queue(&self, waited: Duration) {
        self.queue_latency.observe(waited.as_secs_f64() * 1e6);
    }

    pub fn load_ended(&self, model: &str, code: Code) {
        self.loads.with_label_values(&[model, code_name(code)]).inc();
    }

    pub fn set_served(&self, model: &str, version: i64, is_served: bool) {
        let labels = [model, &version.to_string()];
        match is_served {
            true => self.versions.with_label_values(&labels).set(1),
            false => _ = self.versions.remove_label_values(&labels),
        }
    }

    pub fn page(&self, queued: usize) -> String {
        self.queued.set(queued as i64);
        let page =
            TextEncoder::new().encode_to_string(&prometheus::gather()).expect("gathered metrics are valid");
        page.split_inclusive('\n')
            .map(|line| with_short_bound(line).map_or(line.into(), Cow::Owned))
            .collect()
    }
}

/// Queries name a bucket by the text of its bound, and TensorFlow Serving writes those as C's `%g` does: six digits.
fn rounded_buckets(first: f64, factor: f64, count: usize) -> prometheus::Result<Vec<f64>> {
    let rounded = |bound: f64| format!("{bound:.5e}").parse().unwrap_or(bound);
    Ok(exponential_buckets(first, factor, count)?.into_iter().map(rounded).collect())
}

/// From a million on, `%g` also has an exponent.
fn with_short_bound(line: &str) -> Option<String> {
    let (start, rest) = line.rsplit_once(",le=\"").or_else(|| line.rsplit_once("{le=\""))?;
    let (bound, end) = rest.split_once('"')?;
    let text = format!("{:e}", bound.parse::<f64>().ok().filter(|&bound| bound >= 1e6)?);
    let (digits, exponent) = text.split_once('e')?;
    Some(format!("{}le=\"{digits}e+{exponent:0>2}\"{end}", &line[..=start.len()]))
}

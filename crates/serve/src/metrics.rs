//! Prometheus metrics. Those that TensorFlow Serving has keep its names, labels and buckets.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, TextEncoder, exponential_buckets,
    register_histogram_vec, register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};

use crate::status::{Code, code_name};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::register().expect("the names are valid"));

pub struct Metrics {
    requests: IntCounterVec,
    request_latency: HistogramVec,
    call_latency: HistogramVec,
    batch_rows: HistogramVec,
    loads: IntCounterVec,
    versions: IntGaugeVec,
    queued: IntGauge,
    pub in_flight: IntGauge,
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        let micros = exponential_buckets(10.0, 1.8, 33)?;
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
                &["model_name"],
                micros
            )?,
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
    pub fn call_ended(&self, model: &str, rows: usize, time: Duration) {
        self.call_latency.with_label_values(&[model]).observe(time.as_secs_f64() * 1e6);
        if rows > 0 {
            self.batch_rows.with_label_values(&[model]).observe(rows as f64);
        }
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
        TextEncoder::new().encode_to_string(&prometheus::gather()).expect("gathered metrics are valid")
    }
}

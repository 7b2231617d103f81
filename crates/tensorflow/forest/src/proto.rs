//! The fields of YDF's messages that a prediction depends on.

use prost::{Message, Oneof};
use tensorkiln_error::{Result, bad_model};

pub fn decode<T: Message + Default>(encoded: &[u8], what: &str) -> Result<T> {
    T::decode(encoded).map_err(|error| bad_model!("{what} is damaged: {error}"))
}

#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub task: i32,
    #[prost(uint32, tag = "3")]
    pub label_column: u32,
    #[prost(uint32, repeated, tag = "5")]
    pub input_columns: Vec<u32>,
    #[prost(bool, optional, tag = "8", default = "true")]
    pub gives_probabilities: Option<bool>,
    #[prost(message, repeated, tag = "16")]
    pub postprocessors: Vec<()>,
}

#[derive(Message)]
pub struct BoostedTreesHeader {
    #[prost(uint32, tag = "1")]
    pub shards: u32,
    #[prost(uint64, tag = "2")]
    pub trees: u64,
    #[prost(int32, tag = "3")]
    pub loss: i32,
    #[prost(float, repeated, tag = "4")]
    pub initial_predictions: Vec<f32>,
    #[prost(uint32, optional, tag = "5", default = "1")]
    pub trees_per_round: Option<u32>,
    #[prost(bool, tag = "9")]
    pub gives_logits: bool,
}

#[derive(Message)]
pub struct RandomForestHeader {
    #[prost(uint32, tag = "1")]
    pub shards: u32,
    #[prost(uint64, tag = "2")]
    pub trees: u64,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub winner_takes_all: Option<bool>,
}

#[derive(Message)]
pub struct IsolationForestHeader {
    #[prost(uint32, tag = "1")]
    pub shards: u32,
    #[prost(uint64, tag = "2")]
    pub trees: u64,
    #[prost(int64, tag = "4")]
    pub examples_per_tree: i64,
}

#[derive(Message)]
pub struct DataSpec {
    #[prost(message, repeated, tag = "1")]
    pub columns: Vec<Column>,
}

#[derive(Message)]
pub struct Column {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    #[prost(message, required, tag = "5")]
    pub numerical: Numerical,
    #[prost(message, required, tag = "6")]
    pub categorical: Categorical,
    #[prost(message, required, tag = "8")]
    pub discretized: Discretized,
}

#[derive(Message)]
pub struct Numerical {
    #[prost(double, tag = "1")]
    pub mean: f64,
}

#[derive(Message)]
pub struct Categorical {
    /// With the category 0, which stands for all that are not in the vocabulary.
    #[prost(uint32, tag = "2")]
    pub count: u32,
    #[prost(bool, tag = "5")]
    pub has_no_names: bool,
    #[prost(message, repeated, tag = "7")]
    pub items: Vec<Category>,
}

#[derive(Message)]
pub struct Category {
    #[prost(bytes = "vec", tag = "1")]
    pub name: Vec<u8>,
    #[prost(message, required, tag = "2")]
    pub number: Number,
}

/// Any message whose first field is the integer that matters.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Number {
    #[prost(int64, tag = "1")]
    pub value: i64,
}

/// Likewise for a float.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Float {
    #[prost(float, tag = "1")]
    pub value: f32,
}

#[derive(Message)]
pub struct Discretized {
    #[prost(float, repeated, tag = "1")]
    pub boundaries: Vec<f32>,
}

/// A leaf, unless it has a condition.
#[derive(Message)]
pub struct Node {
    #[prost(message, required, tag = "1")]
    pub classifier: Classifier,
    #[prost(message, required, tag = "2")]
    pub regressor: Float,
    #[prost(message, optional, tag = "3")]
    pub condition: Option<Condition>,
    #[prost(message, required, tag = "5")]
    pub uplift: Uplift,
    #[prost(message, required, tag = "6")]
    pub isolated_examples: Number,
}

#[derive(Message)]
pub struct Classifier {
    #[prost(uint32, tag = "1")]
    pub winner: u32,
    #[prost(message, required, tag = "2")]
    pub distribution: Distribution,
}

#[derive(Message)]
pub struct Distribution {
    #[prost(double, repeated, tag = "1")]
    pub counts: Vec<f64>,
    #[prost(double, tag = "2")]
    pub sum: f64,
}

#[derive(Message)]
pub struct Uplift {
    #[prost(float, repeated, tag = "4")]
    pub effects: Vec<f32>,
}

#[derive(Message)]
pub struct Condition {
    #[prost(bool, tag = "1")]
    pub if_missing: bool,
    #[prost(uint32, tag = "2")]
    pub column: u32,
    #[prost(message, required, tag = "3")]
    pub choice: Choice,
}

#[derive(Message)]
pub struct Choice {
    #[prost(oneof = "Test", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub test: Option<Test>,
}

#[derive(Oneof)]
pub enum Test {
    #[prost(message, tag = "1")]
    IsMissing(()),
    #[prost(message, tag = "2")]
    AtLeast(Float),
    #[prost(message, tag = "3")]
    IsTrue(()),
    #[prost(message, tag = "4")]
    InList(List),
    #[prost(message, tag = "5")]
    InBitmap(Bitmap),
    #[prost(message, tag = "6")]
    BinAtLeast(Number),
    #[prost(message, tag = "7")]
    Oblique(Oblique),
}

#[derive(Message)]
pub struct List {
    #[prost(int32, repeated, tag = "1")]
    pub categories: Vec<i32>,
}

#[derive(Message)]
pub struct Bitmap {
    #[prost(bytes = "vec", tag = "1")]
    pub bits: Vec<u8>,
}

#[derive(Message)]
pub struct Oblique {
    #[prost(uint32, repeated, tag = "1")]
    pub columns: Vec<u32>,
    #[prost(float, repeated, tag = "2")]
    pub weights: Vec<f32>,
    #[prost(float, tag = "3")]
    pub threshold: f32,
    #[prost(float, repeated, tag = "4")]
    pub if_missing: Vec<f32>,
}

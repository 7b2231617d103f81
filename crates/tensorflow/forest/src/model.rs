//! A forest's files, and how its leaves make a prediction.

use std::iter::zip;

use tensorkiln_error::{Result, bad_model, unsupported};
use tensorkiln_host::kit::repeated;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, Tensor};

use crate::builder::{Builder, Inputs};
use crate::examples::{Bank, Examples, Feature, Widths};
use crate::proto::{self, Column, DataSpec, Header, decode};
use crate::records::for_each_record;
use crate::trees::Trees;

/// Gives the file that has this name after the forest's prefix.
type ReadFile<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>>;

const MAX_CLASSES: usize = 1 << 20;

const CLASSIFICATION: i32 = 1;
const REGRESSION: i32 = 2;
const RANKING: i32 = 3;
const CATEGORICAL_UPLIFT: i32 = 4;
const NUMERICAL_UPLIFT: i32 = 5;

/// What a leaf adds to an example's sums.
#[derive(Clone, Copy)]
enum Leaf {
    /// Its value, to one sum. The trees take the sums in turn.
    Value,
    /// One, to the sum of its class.
    Vote,
    /// Its share of each class.
    Shares,
    /// The effect of the treatment.
    Effect,
    /// How many splits isolate an example that reaches it.
    Isolation,
}

/// What becomes of the sums.
#[derive(Clone, Copy)]
enum Link {
    Identity,
    Mean,
    /// A mean, kept within 0 and 1.
    Probability,
    /// From one logit to the chances of two classes.
    Sigmoid,
    Softmax,
    Exponential,
    /// With the mean depth that is usual.
    Anomaly(f32),
}

/// What the kinds of forest differ in.
struct Recipe {
    shards: u32,
    trees: u64,
    /// What the sums start as.
    initial: Vec<f32>,
    leaf: Leaf,
    link: Link,
}

pub struct Forest {
    pub widths: Widths,
    /// The name of each output.
    pub labels: Tensor,
    trees: Trees,
    recipe: Recipe,
    /// By leaf. Shares have one for each class.
    values: Vec<f32>,
}

impl Recipe {
    fn read(header: &Header, classes: usize, read: ReadFile) -> Result<Self> {
        let (name, task) = (header.name.as_str(), header.task);
        let refusal = || unsupported!("a model of the kind {name:?} for task {task} is not supported");
        match name {
            "GRADIENT_BOOSTED_TREES" => {
                let own: proto::BoostedTreesHeader =
                    decode(&read("gradient_boosted_trees_header.pb")?, "its header")?;
                // The losses are numbered as in `gradient_boosted_trees.proto`.
                let link = match (own.loss, task) {
                    (1 | 3 | 6, CLASSIFICATION) if own.gives_logits => Link::Identity,
                    (1 | 6, CLASSIFICATION) => Link::Sigmoid,
                    (3, CLASSIFICATION) => Link::Softmax,
                    (2 | 4 | 5 | 8 | 9, REGRESSION | RANKING) => Link::Identity,
                    (7, REGRESSION) => Link::Exponential,
                    (loss, _) => return Err(refusal().context(format_args!("with loss {loss}"))),
                };
                let width = own.trees_per_round() as usize;
                let initial = match link {
                    Link::Softmax if own.initial_predictions.is_empty() => vec![0.0; classes],
                    _ => own.initial_predictions,
                };
                if initial.len() != width {
                    return Err(bad_model!(
                        "it has {width} trees a round, but {} initial values",
                        initial.len()
                    ));
                }
                Ok(Self { shards: own.shards, trees: own.trees, initial, leaf: Leaf::Value, link })
            }
            "RANDOM_FOREST" => {
                let own: proto::RandomForestHeader = decode(&read("random_forest_header.pb")?, "its header")?;
                let (width, leaf, link) = match task {
                    CLASSIFICATION if own.winner_takes_all() => (classes, Leaf::Vote, Link::Probability),
                    CLASSIFICATION => (classes, Leaf::Shares, Link::Probability),
                    REGRESSION | RANKING => (1, Leaf::Value, Link::Mean),
                    CATEGORICAL_UPLIFT | NUMERICAL_UPLIFT => (1, Leaf::Effect, Link::Mean),
                    _ => return Err(refusal()),
                };
                Ok(Self { shards: own.shards, trees: own.trees, initial: vec![0.0; width], leaf, link })
            }
            "ISOLATION_FOREST" => {
                let own: proto::IsolationForestHeader =
                    decode(&read("isolation_forest_header.pb")?, "its header")?;
                let link = Link::Anomaly(usual_depth(own.examples_per_tree));
                Ok(Self {
                    shards: own.shards,
                    trees: own.trees,
                    initial: vec![0.0],
                    leaf: Leaf::Isolation,
                    link,
                })
            }
            _ => Err(refusal()),
        }
    }

    fn output_count(&self) -> usize {
        self.initial.len() + usize::from(matches!(self.link, Link::Sigmoid))
    }

    fn read_leaf(&self, node: &proto::Node, depth: u32, values: &mut Vec<f32>) -> Result<()> {
        let (proto::Classifier { winner, distribution }, classes) = (&node.classifier, self.initial.len());
        // Class 0 stands for the labels that are not in the vocabulary, and is not reported.
        match (self.leaf, &node.uplift.effects[..]) {
            (Leaf::Value, _) => values.push(node.regressor.value),
            (Leaf::Vote, _) if (1..=classes).contains(&(*winner as usize)) => {
                values.push((winner - 1) as f32)
            }
            (Leaf::Shares, _) if distribution.counts.len() == classes + 1 => {
                let share = |count| if distribution.sum > 0.0 { count / distribution.sum } else { 0.0 };
                values.extend(distribution.counts[1..].iter().map(|&count| share(count) as f32));
            }
            (Leaf::Effect, &[effect]) => values.push(effect),
            (Leaf::Isolation, _) => values.push(depth as f32 + usual_depth(node.isolated_examples.value)),
            _ => return Err(bad_model!("a leaf does not suit the forest's task")),
        }
        Ok(())
    }
}

/// The mean length of a failed search in a binary tree, as in Liu and others, "Isolation Forest" (2008).
fn usual_depth(examples: i64) -> f32 {
    let count = examples as f32;
    match examples {
        ..=1 => 0.0,
        2 => 1.0,
        _ => 2.0 * ((count - 1.0).ln() + std::f32::consts::EULER_GAMMA) - 2.0 * (count - 1.0) / count,
    }
}

impl Forest {
    pub fn read(read: ReadFile, budget: &Budget) -> Result<Self> {
        let header: Header = decode(&read("header.pb")?, "its header")?;
        if !header.postprocessors.is_empty() {
            return Err(unsupported!(
                "a forest with a postprocessor, such as a calibration, is not supported"
            ));
        }
        let spec: DataSpec = decode(&read("data_spec.pb")?, "the description of its data")?;
        let (inputs, widths) = inputs(&header, &spec)?;
        let classes =
            if header.task == CLASSIFICATION { classes(&header, &spec, budget)? } else { Vec::new() };
        let recipe = Recipe::read(&header, classes.len(), read)?;
        let labels = match classes.len() {
            0 => vec![ByteString::new()],
            2 if !header.gives_probabilities() => vec!["logit".into()],
            _ => classes,
        };
        if labels.len() != recipe.output_count() {
            return Err(bad_model!(
                "its trees give {} outputs, and not {}",
                recipe.output_count(),
                labels.len()
            ));
        }
        let (mut builder, mut values) = (Builder::new(&inputs, budget), Vec::new());
        for shard in 0..recipe.shards {
            for_each_record(
                &read(&format!("nodes-{shard:05}-of-{:05}", recipe.shards))?,
                budget,
                |record| {
                    let mut node: proto::Node = decode(record, "a node")?;
                    let (is_leaf, known) = (node.condition.is_none(), values.len());
                    let depth = builder.add(node.condition.take())?;
                    if is_leaf {
                        recipe.read_leaf(&node, depth, &mut values)?;
                    }
                    builder.count_parts((values.len() - known) / 8)
                },
            )?;
        }
        Ok(Self {
            widths,
            labels: Tensor::vector(labels),
            trees: builder.finish(recipe.trees)?,
            recipe,
            values,
        })
    }

    pub fn predict(&self, examples: &Examples, budget: &Budget) -> Result<Tensor> {
        let (Recipe { initial, leaf, link, .. }, values) = (&self.recipe, &self.values[..]);
        let (width, mut sums) = (initial.len(), repeated(0.0, &[examples.count, initial.len()], budget)?);
        sums.chunks_exact_mut(width).for_each(|sums| sums.copy_from_slice(initial));
        self.trees.walk(examples, budget, |tree, first, leaves| {
            let (sums, leaves) = (&mut sums[first * width..], leaves.iter().map(|&leaf| leaf as usize));
            match leaf {
                Leaf::Vote => {
                    zip(sums.chunks_exact_mut(width), leaves)
                        .for_each(|(sums, leaf)| sums[values[leaf] as usize] += 1.0);
                }
                Leaf::Shares => zip(sums.chunks_exact_mut(width), leaves).for_each(|(sums, leaf)| {
                    zip(sums, &values[leaf * width..]).for_each(|(sum, share)| *sum += share);
                }),
                _ if width == 1 => zip(sums, leaves).for_each(|(sum, leaf)| *sum += values[leaf]),
                _ => zip(sums[tree % width..].iter_mut().step_by(width), leaves)
                    .for_each(|(sum, leaf)| *sum += values[leaf]),
            }
        })?;
        Tensor::from_vec(
            &[examples.count, self.labels.len()],
            link.apply(sums, width, self.trees.all.len() as f32),
        )
    }

    /// For each example and tree, the number of the leaf that it reaches.
    pub fn leaves(&self, examples: &Examples, budget: &Budget) -> Result<Tensor> {
        let dims = [examples.count, self.trees.all.len()];
        let mut reached = repeated(0, &dims, budget)?;
        self.trees.walk(examples, budget, |tree, first, leaves| {
            for (example, leaf) in (first..).zip(leaves) {
                reached[example * dims[1] + tree] = (leaf - self.trees.all[tree].first_leaf) as i32;
            }
        })?;
        Tensor::from_vec(&dims, reached)
    }
}

impl Link {
    fn apply(self, mut sums: Vec<f32>, width: usize, trees: f32) -> Vec<f32> {
        /// YDF keeps the exponent of a Poisson model within this.
        const MAX_EXPONENT: f32 = 19.0;
        let mut map = |f: &dyn Fn(f32) -> f32| sums.iter_mut().for_each(|sum| *sum = f(*sum));
        match self {
            Self::Identity => {}
            Self::Mean => map(&|sum| sum / trees),
            Self::Probability => map(&|sum| (sum / trees).clamp(0.0, 1.0)),
            Self::Exponential => map(&|sum| sum.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp()),
            Self::Anomaly(usual) => {
                map(&|sum| if usual == 0.0 { 0.0 } else { (-sum / trees / usual).exp2() })
            }
            Self::Sigmoid => {
                let chances = sums.iter().map(|logit| 1.0 / (1.0 + (-logit).exp()));
                return chances.flat_map(|chance| [1.0 - chance, chance]).collect();
            }
            Self::Softmax => sums.chunks_exact_mut(width).for_each(|logits| {
                let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                logits.iter_mut().for_each(|logit| *logit = (*logit - top).exp());
                let total: f32 = logits.iter().sum();
                logits.iter_mut().for_each(|weight| *weight /= total);
            }),
        }
        sums
    }
}

fn column(spec: &DataSpec, number: u32) -> Result<&Column> {
    spec.columns.get(number as usize).ok_or_else(|| bad_model!("its data has no column {number}"))
}

/// Each bank holds its features in the order that the header lists them.
fn inputs<'a>(header: &Header, spec: &'a DataSpec) -> Result<(Inputs<'a>, Widths)> {
    let (mut inputs, mut widths) = (Inputs::default(), Widths::default());
    for &number in &header.input_columns {
        let column = column(spec, number)?;
        // The types are numbered as in `data_spec.proto`.
        let bank = match column.kind {
            1 | 9 => Bank::Numbers,
            7 => Bank::Booleans,
            4 => Bank::Categories,
            5 => Bank::Sets,
            kind => {
                let name = String::from_utf8_lossy(&column.name);
                return Err(unsupported!("the feature {name:?} is of type {kind}, which is not supported"));
            }
        };
        let feature = Feature { bank, position: widths[bank as usize], categories: column.categorical.count };
        inputs.insert(number, (feature, column));
        widths[bank as usize] += 1;
    }
    Ok((inputs, widths))
}

fn classes(header: &Header, spec: &DataSpec, budget: &Budget) -> Result<Vec<ByteString>> {
    let label = &column(spec, header.label_column)?.categorical;
    let count = label.count.saturating_sub(1) as usize;
    if !(1..=MAX_CLASSES).contains(&count) {
        return Err(bad_model!("it has {count} classes; there must be 1 to {MAX_CLASSES}"));
    }
    let mut names = budget.with_room(count)?;
    names.extend((1..=count).map(|class| ByteString::from(class.to_string())));
    for item in label.items.iter().filter(|_| !label.has_no_names) {
        if let Some(name) = names.get_mut(item.number.value.wrapping_sub(1) as usize) {
            *name = item.name[..].into();
        }
    }
    Ok(names)
}

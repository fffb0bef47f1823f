//! A config's layers fitted to an observation: the shapes, the sizes, and what cannot work.

use std::ops::Range;

use super::config::Entry;
use super::encoding::size;
use super::{BodySpec, ConvConfig, LayerConfig, NetworkConfig, Part};
use crate::SettingError;

pub(super) const WIDEST_LAYER: usize = 4096;
const TOO_WIDE_TO_BUILD: usize = 1 << 30;
const MOST_CODES: usize = 1 << 20;

/// How large a layer or a network is. The counts are floats, which cannot overflow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub weights: f64,
    /// The values that are computed for one observation.
    pub values: f64,
}

pub(super) fn count(shape: &[usize]) -> f64 {
    shape.iter().map(|&len| len as f64).product()
}

/// One layer, with the shapes that it takes and gives for one observation.
pub(super) struct Step {
    pub entry: Entry,
    pub input: Vec<usize>,
    pub output: Vec<usize>,
    pub size: Size,
}

/// The layers of one part of the observation.
pub(super) struct PartPlan {
    pub part: Part,
    /// The part that says which entities are present.
    pub present: Option<Part>,
    pub steps: Vec<Step>,
}

/// All that is known of a torso before its parameters are drawn.
pub(crate) struct Plan {
    pub(super) parts: Vec<PartPlan>,
    /// The ranges of the inputs that skip the layers of the parts.
    pub(super) flat: Vec<Range<usize>>,
    /// The number of features that `steps` take.
    pub(super) features: usize,
    pub(super) steps: Vec<Step>,
    /// The number of features that the torso gives.
    pub outputs: usize,
}

impl Plan {
    /// Refuses layers that do not fit `spec`. The keys of the errors are within `network`.
    pub fn new(config: &NetworkConfig, spec: &BodySpec) -> Result<Self, SettingError> {
        check_names(config, spec)?;
        let mut parts = Vec::new();
        let mut not_flat = Vec::new();
        for part in &spec.parts {
            let entries = config.layers_of_part(&part.name, &part.shape);
            if !config.shows(spec.role, &part.name) {
                not_flat.push(part.range());
            } else if !entries.is_empty() {
                let plan = PartPlan::new(part, entries, config, spec)?;
                not_flat.push(part.range());
                not_flat.extend(plan.present.as_ref().map(Part::range));
                parts.push(plan);
            }
        }
        let flat = ranges_between(not_flat, spec.inputs);
        let encoded = parts.iter().filter_map(|part| Some(size(&part.steps.last()?.output)));
        let features = flat.iter().map(Range::len).chain(encoded).fold(0, usize::saturating_add);

        let steps = fit(config.layers_after_parts(spec.role), vec![features], None)?;
        let outputs = steps.last().map_or(features, |last| size(&last.output));
        Ok(Self { parts, flat, features, steps, outputs })
    }

    /// The steps of the parts, and then the steps that follow them.
    pub(super) fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.parts.iter().flat_map(|part| &part.steps).chain(&self.steps)
    }

    pub fn size(&self) -> Size {
        Size {
            weights: self.all_steps().map(|step| step.size.weights).sum(),
            values: self.all_steps().map(|step| step.size.values).sum(),
        }
    }
}

/// The parts of `0..len` that none of `ranges` covers.
fn ranges_between(mut ranges: Vec<Range<usize>>, len: usize) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    let starts = [0].into_iter().chain(ranges.iter().map(|range| range.end));
    let ends = ranges.iter().map(|range| range.start).chain([len]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
}

/// The part that the setting `key` names.
fn part_named<'a>(spec: &'a BodySpec, key: &str, name: &str) -> Result<&'a Part, SettingError> {
    spec.parts.iter().find(|part| part.name == name).ok_or_else(|| {
        let names = Vec::from_iter(spec.parts.iter().map(|part| part.name.as_str()));
        let remedy = match names[..] {
            [""] => "is a single array; use a dictionary of named parts".to_owned(),
            _ => format!("has no such part; its parts are: {}", names.join(", ")),
        };
        SettingError::new(key, format!("names `{name}`, but the observation {remedy}"))
    })
}

/// Refuses settings that are meant for parts which the observation lacks.
fn check_names(config: &NetworkConfig, spec: &BodySpec) -> Result<(), SettingError> {
    let is_single = matches!(&spec.parts[..], [only] if only.name.is_empty());
    let has_leading_layers = !config.leading_layers().is_empty();
    for name in config.parts.keys() {
        part_named(spec, "parts", name).map_err(|mut error| {
            error.problem += if is_single { ", or put the layers in `network.layers`" } else { "" };
            error
        })?;
    }
    if has_leading_layers && !(is_single && config.parts.is_empty()) {
        let problem = "has a convolution, `embed` or `attention`, but the observation has named \
                       parts; move such layers to `network.parts`, under their part's name. With `last_action` or `last_reward`, a single \
                       observation is the part `observation`";
        return Err(SettingError::new("layers", problem));
    }
    for name in &config.critic_only {
        part_named(spec, "critic_only", name)?;
    }
    if spec.parts.iter().all(|part| config.critic_only.contains(&part.name)) {
        let problem = "names every part of the observation; leave the actor at least one";
        return Err(SettingError::new("critic_only", problem));
    }
    let takes_conv = |part: &Part| part.shape.len() == 3 && !config.parts.contains_key(&part.name);
    if !config.conv.is_empty() && !has_leading_layers && !spec.parts.iter().any(takes_conv) {
        let problem = "has layers, but no observation is [height, width, channels] and without \
                       layers in `network.parts`; leave it out";
        return Err(SettingError::new("conv", problem));
    }
    Ok(())
}

impl PartPlan {
    fn new(
        part: &Part,
        entries: Vec<Entry>,
        config: &NetworkConfig,
        spec: &BodySpec,
    ) -> Result<Self, SettingError> {
        check_order(&entries)?;
        let steps = fit(entries, part.shape.clone(), part.codes.as_ref())?;
        let present = present_of(&steps, config, spec)?;
        Ok(Self { part: part.clone(), present, steps })
    }
}

/// Refuses a layer that cannot be at its position among a part's layers.
fn check_order(entries: &[Entry]) -> Result<(), SettingError> {
    let attention = entries.iter().position(|entry| entry.layer.is_attention());
    for (at, Entry { layer, key, .. }) in entries.iter().enumerate() {
        let problem = if layer.is_recurrent() {
            "is among the layers of a part; a recurrent layer belongs in `network.layers`, after \
             any convolution, `embed` or `attention`"
        } else if at > 0 && matches!(layer, LayerConfig::Embed(_)) {
            "follows another layer, but it takes integer codes; put it first"
        } else if layer.needs_a_part() && attention.is_some_and(|attention| at > attention) {
            "follows `attention`, which gives one vector; for more attention, raise its `blocks`"
        } else {
            continue;
        };
        return Err(SettingError::new(key, problem));
    }
    Ok(())
}

/// The part that an attention layer among `steps` names as `present`.
fn present_of(
    steps: &[Step],
    config: &NetworkConfig,
    spec: &BodySpec,
) -> Result<Option<Part>, SettingError> {
    let named = steps.iter().enumerate().find_map(|(at, it)| Some((at, it.entry.layer.present()?)));
    let Some((at, name)) = named else { return Ok(None) };
    let key = format!("{}.present", steps[at].entry.key);
    let flags = part_named(spec, &key, name)?;
    let entities = steps[at].input[0];
    let problem = if steps[..at].iter().any(|step| step.entry.layer.is_convolution()) {
        "an earlier convolution mixes absent entities with the others; remove it".to_owned()
    } else if size(&flags.shape) != entities {
        format!(
            "that part is {:?}; it must have a flag for each of {entities} entities",
            flags.shape
        )
    } else if !config.shows(spec.role, name) {
        "that part is in `network.critic_only`; list both parts there, or neither".to_owned()
    } else if !config.layers_of_part(name, &flags.shape).is_empty() {
        "that part has layers of its own; flags take none".to_owned()
    } else {
        return Ok(Some(flags.clone()));
    };
    Err(SettingError::new(key, format!("is `{name}`, but {problem}")))
}

/// The steps that take an input of this `shape` through `entries`. The input may be of `codes`.
fn fit(
    entries: Vec<Entry>,
    mut shape: Vec<usize>,
    codes: Option<&Range<i32>>,
) -> Result<Vec<Step>, SettingError> {
    let mut steps = Vec::new();
    let mut needing_axes =
        entries.iter().enumerate().filter(|(_, it)| it.layer.needs_a_part()).peekable();
    for (at, entry) in entries.iter().enumerate() {
        needing_axes.next_if(|&(position, _)| position < at);
        // A dense layer keeps the axes that a later layer needs, and otherwise flattens its input.
        let input = match needing_axes.peek() {
            Some((_, later)) => arranged_for(later, &shape)?,
            None => vec![size(&shape)],
        };
        let step = Step::new(entry.clone(), input, codes)?;
        shape = step.output.clone();
        steps.push(step);
    }
    Ok(steps)
}

/// `shape` with the axes that the layer of `entry` takes.
fn arranged_for(entry: &Entry, shape: &[usize]) -> Result<Vec<usize>, SettingError> {
    let refusal = |needs: &str| {
        let problem = format!("gets an input of {shape:?}, but needs {needs}");
        Err(SettingError::new(&entry.key, problem))
    };
    match (&entry.layer, shape) {
        (LayerConfig::Conv(_), &[height, width]) => Ok(vec![height, width, 1]),
        (LayerConfig::Conv(_), [_, _, _]) | (LayerConfig::Embed(_), _) => Ok(shape.to_vec()),
        (LayerConfig::Conv(_), _) => refusal("[height, width, channels]; try `conv1d`"),
        (LayerConfig::Attention(_), [] | [_]) => refusal("[entities, features]"),
        (_, [first, rest @ ..]) => Ok(vec![*first, size(rest)]),
        (_, []) => refusal("[length, channels]"),
    }
}

impl Step {
    fn new(
        entry: Entry,
        mut input: Vec<usize>,
        codes: Option<&Range<i32>>,
    ) -> Result<Self, SettingError> {
        use LayerConfig::{Attention, Conv, Conv1d, Dense, Embed, Gru, Lstm, Residual};
        let within = |error: SettingError| error.within(&entry.key);
        // Only a config's widths are limited. A policy that was put together by hand may be wider.
        if let Some(width @ (0 | TOO_WIDE_TO_BUILD..)) = entry.layer.width() {
            SettingError::check(&entry.key, width, 1..=WIDEST_LAYER)?;
        }
        let (&inputs, rows) = input.split_last().unwrap_or((&1, &[]));
        // The size and the output of a layer that acts on the last axis. It has some matrices that
        // take the input, some square matrices, and some vectors of intermediate values.
        let on_last_axis = |width: usize, from_input: f64, square: f64, vectors: f64| {
            let weights = from_input * count(&[inputs, width]) + square * count(&[width; 2]);
            let output = [rows, &[width]].concat();
            (Size { weights, values: vectors * count(&output) }, output)
        };
        let (size, output) = match &entry.layer {
            &Dense(width) => on_last_axis(width, 1.0, 0.0, 1.0),
            &Residual(width) => on_last_axis(width, f64::from(inputs != width), 2.0, 3.0),
            &Gru(units) => on_last_axis(units, 3.0, 3.0, 4.0),
            &Lstm(units) => on_last_axis(units, 4.0, 4.0, 6.0),
            Conv(conv) => conv.fit([input[0], input[1], inputs]).map_err(within)?,
            Conv1d(conv) => {
                input.insert(0, 1);
                let (size, row) =
                    ConvConfig::from(*conv).fit([1, input[1], inputs]).map_err(within)?;
                (size, row[1..].to_vec())
            }
            &Embed(width) => fit_embedding(&entry.key, width, &input, codes)?,
            Attention(attention) => attention.fit(input[0], inputs).map_err(within)?,
        };
        Ok(Self { entry, input, output, size })
    }
}

fn fit_embedding(
    key: &str,
    width: usize,
    input: &[usize],
    codes: Option<&Range<i32>>,
) -> Result<(Size, Vec<usize>), SettingError> {
    let Some(codes @ 1..=MOST_CODES) = codes.map(Range::len) else {
        let found =
            codes.map_or("has no integer bounds".into(), |it| format!("has {} codes", it.len()));
        let problem = format!(
            "gets an observation that {found}, but needs integers, bytes, or a box between \
             two integers, with at most 2^20 codes"
        );
        return Err(SettingError::new(key, problem));
    };
    let (channels, output) = match *input {
        [height, columns, channels] => (channels, vec![height, columns, size(&[channels, width])]),
        _ => (1, [input, &[width]].concat()),
    };
    Ok((Size { weights: count(&[channels, codes, width]), values: count(&output) }, output))
}

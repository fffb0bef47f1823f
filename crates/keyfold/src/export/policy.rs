//! A policy's greedy step as a graph, in its environment's own terms.

use keyfold_array::prelude::*;
use keyfold_array::{CFiles, Graph, in_int8, make_graph};
use keyfold_envs::{Notation, Observations, Space};
use keyfold_rl::nn::{Encoding, Memory};
use keyfold_rl::{Fault, Policy};

/// The most rows in a StableHLO module.
const MOST_ROWS: usize = 1 << 16;
/// The most features in all the rows of a StableHLO module.
const MOST_FEATURES: usize = 1 << 27;

/// The integer action for an input that is not finite. A space may well contain -1, and NumPy would
/// take -1 as an index.
const NO_ACTION: i32 = i32::MIN;

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Onnx,
    Stablehlo,
    C,
}

/// What is exported: a policy's step from raw observations to its greedy actions, whatever its
/// network. `docs/exports.md` lists the inputs and outputs. A `&Policy` converts to it.
///
/// ```
/// use keyfold::export::{Greedy, to_onnx};
/// let policy = keyfold::Config::load("sac_pendulum", &[])?.trainer(1)?.policy();
/// assert!(to_onnx(Greedy::in_int8(&policy))?.len() < to_onnx(&policy)?.len());
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Greedy<'a> {
    policy: &'a Policy,
    is_int8: bool,
}

impl<'a> From<&'a Policy> for Greedy<'a> {
    fn from(policy: &'a Policy) -> Self {
        Self { policy, is_int8: false }
    }
}

/// The bytes of an ONNX model (opset 17), for a batch of any size. [`Greedy`] has an example.
pub fn to_onnx<'a>(policy: impl Into<Greedy<'a>>) -> Result<Vec<u8>, Fault> {
    let greedy = policy.into();
    let [inputs, outputs] =
        greedy.names(["observations", "actions"], |prefix, part| format!("{prefix}.{part}"));
    Ok(greedy.graph(Target::Onnx).to_onnx(&borrowed(&inputs), &borrowed(&outputs))?)
}

/// The text of a StableHLO module, with the ONNX model's inputs and outputs for `batch` rows.
///
/// ```
/// let policy = keyfold::Config::load("ppo_cartpole", &[])?.trainer(1)?.policy();
/// assert!(keyfold::export::to_stablehlo(&policy, 8)?.contains("tensor<8x4xf32>"));
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn to_stablehlo<'a>(policy: impl Into<Greedy<'a>>, batch: usize) -> Result<String, Fault> {
    let greedy = policy.into();
    let most = MOST_ROWS.min(MOST_FEATURES / greedy.policy.encoder.encoding.width().max(1));
    if !(1..=most).contains(&batch) {
        return Err(format!("the batch is {batch}, but must be from 1 to {most}").into());
    }
    let rows =
        tree::map(&greedy.inputs(), |row| row.broadcast_to([&[batch], row.shape()].concat()));
    Ok(make_graph(vmap(|inputs| greedy.apply(inputs, Target::Stablehlo)))(rows).to_stablehlo()?)
}

/// C for one observation at a time, with a function called `NAME_act`. For finite observations it
/// gives the bits of [`Policy::act`].
///
/// ```
/// let policy = keyfold::Config::load("sac_pendulum", &[])?.trainer(1)?.policy();
/// let files = keyfold::export::to_c(&policy, "swing")?;
/// assert!(files.header.contains("void swing_act(const float *observation, float *action);"));
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn to_c<'a>(policy: impl Into<Greedy<'a>>, name: &str) -> Result<CFiles, Fault> {
    let greedy = policy.into();
    let mut taken = vec!["action_mask".to_owned()];
    let [inputs, outputs] = greedy.names(["observation", "action"], |prefix, part| {
        let mut name = identifier(&format!("{prefix}_{part}"));
        while taken.contains(&name) {
            name.push('_');
        }
        taken.push(name.clone());
        name
    });
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic());
    let function = identifier(&format!("{}{name}_act", if starts_well { "" } else { "policy_" }));
    Ok(greedy.graph(Target::C).to_c(&function, &borrowed(&inputs), &borrowed(&outputs))?)
}

fn identifier(text: &str) -> String {
    text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

/// The actions and any next state.
type Decision = (Array, Option<Array>);

/// A part of the observation that an export takes.
struct Input<'a> {
    name: &'a str,
    encoding: &'a Encoding,
    /// How the environment writes the part, if that differs from the encoding.
    notation: Option<&'a Notation>,
}

impl<'a> Greedy<'a> {
    /// With its weights in eight bits, as [`in_int8`] makes them.
    pub fn in_int8(policy: &'a Policy) -> Self {
        Self { policy, is_int8: true }
    }

    fn decide(self, seen: (Observations, Option<Memory>)) -> Decision {
        let step = |(observations, memory): (Observations, _)| {
            self.policy.step(observations, memory, None)
        };
        if self.is_int8 { in_int8(step)(seen) } else { step(seen) }
    }

    /// As [`Player::act`](keyfold_rl::Player::act), with the arithmetic of the export.
    pub(crate) fn player(self) -> impl FnMut(&Observations, &Array) -> Array {
        let decide = jit(move |seen| self.decide(seen));
        let mut state = None;
        move |observations, starts| {
            let before = state.take().or_else(|| self.policy.first_state(starts.shape()));
            let actions;
            (actions, state) =
                decide((observations.clone(), before.map(|it| Memory::new(it, starts.clone()))));
            actions
        }
    }

    /// The names of the inputs and of the outputs. `joined` names a part of a dictionary.
    fn names(
        self,
        [observations, actions]: [&str; 2],
        mut joined: impl FnMut(&str, &str) -> String,
    ) -> [Vec<String>; 2] {
        let Policy { encoder, actor, .. } = self.policy;
        let mut name = |prefix: &str, part: &str| {
            if part.is_empty() { prefix.into() } else { joined(prefix, part) }
        };
        let mut inputs: Vec<String> =
            self.observation_inputs().map(|part| name(observations, part.name)).collect();
        let mut outputs: Vec<String> =
            actor.action_space().columns().map(|part| name(actions, part.0)).collect();
        inputs.extend(encoder.takes_masks.then(|| "action_mask".into()));
        if self.policy.is_recurrent() {
            inputs.push("state".into());
            outputs.push("next_state".into());
        }
        [inputs, outputs]
    }

    /// The parts of the observation that the actor sees.
    fn observation_inputs(self) -> impl Iterator<Item = Input<'a>> {
        let Policy { encoder, interface, .. } = self.policy;
        // A stack of frames always has our layout.
        let interface = interface.as_deref().filter(|it| it.frame_stack == 1);
        let input = move |(at, (name, encoding))| Input {
            name,
            encoding,
            notation: interface.and_then(|it| it.observations.get::<usize>(at)),
        };
        let is_seen =
            |input: &Input| encoder.critic_only().iter().all(|hidden| hidden != input.name);
        encoder.encoding.parts().into_iter().enumerate().map(input).filter(is_seen)
    }

    /// Zeros for one step.
    fn inputs(self) -> Vec<Array> {
        let Policy { encoder, actor, .. } = self.policy;
        let zeros = |Input { encoding, notation, .. }| {
            let dtype =
                if matches!(encoding, Encoding::Image(..)) { DType::U8 } else { DType::F32 };
            Array::zeros_as(notation.map_or_else(|| encoding.shape(), |it| it.shape.clone()), dtype)
        };
        let mask = encoder.takes_masks.then(|| Array::full([actor.action_space().choices()], true));
        self.observation_inputs()
            .map(zeros)
            .chain(mask)
            .chain(self.policy.first_state(&[]))
            .collect()
    }

    fn graph(self, target: Target) -> Graph {
        make_graph(|inputs| self.apply(inputs, target))(self.inputs())
    }

    /// From the inputs of one step to its outputs. If an input is NaN or infinite, every output
    /// says so, since an `argmax` or a clip would otherwise turn it into a plausible action.
    fn apply(self, inputs: Vec<Array>, target: Target) -> Vec<Array> {
        let floats = inputs.iter().filter(|input| input.dtype().is_float());
        let is_finite = floats.map(|input| input.isfinite().all()).reduce(|all, next| all & next);
        let outputs = self.act(inputs, target);
        let Some(is_finite) = is_finite else { return outputs };
        let marked = |output: &Array| match output.dtype().is_float() {
            true => where_(&is_finite, output, f32::NAN),
            false => where_(&is_finite, output, NO_ACTION),
        };
        outputs.iter().map(marked).collect()
    }

    fn act(self, mut inputs: Vec<Array>, target: Target) -> Vec<Array> {
        let Policy { encoder, actor, interface, .. } = self.policy;
        let integers = if target == Target::C { DType::I32 } else { DType::I64 };
        let state = inputs.pop_if(|_| self.policy.is_recurrent());
        let memory = state.map(|state| Memory::new(state, false.into()));
        let mask = inputs.pop_if(|_| encoder.takes_masks);
        let read = |(Input { name, encoding, notation }, x): (Input<'a>, Array)| {
            // TensorRT allows `uint8` only as an input, so an image is cast before it is transposed.
            // C is better off transposing the bytes, which take less memory.
            let x = if target == Target::Onnx { x.astype(DType::F32) } else { x };
            (name, notation.into_iter().fold(x, from_notation).reshape(encoding.shape()))
        };
        let parts: Vec<_> = self.observation_inputs().zip(inputs).map(read).collect();
        let observations = match &parts[..] {
            [("", only)] => only.clone().into(),
            _ => Observations::dict(parts),
        };

        let (actions, state) = self.decide((observations.with_mask(mask), memory));
        let write = |(at, (_, space, columns)): (usize, (&str, &Space, std::ops::Range<usize>))| {
            let notation =
                interface.as_ref().map(|it| it.action_parts.get(at).unwrap_or(&it.action));
            let mut own = actions.ravel().get(s![columns]);
            if !matches!(space, Space::Box(_)) || notation.is_some_and(Notation::is_whole) {
                own = notation
                    .and_then(starts)
                    .into_iter()
                    .fold(own.round().astype(integers), |own, first| own + first.astype(integers));
            }
            own.reshape(notation.map_or_else(|| space.shape(), |it| it.shape.clone()))
        };
        actor.action_space().columns().enumerate().map(write).chain(state).collect()
    }
}

/// The first value of each integer, unless all are 0.
fn starts(notation: &Notation) -> Option<Array> {
    notation.start.iter().any(|&start| start != 0).then(|| Array::from(&notation.start))
}

/// `x` flattened in our order of axes, with its integers counted from 0.
fn from_notation(x: Array, notation: &Notation) -> Array {
    let ours = if notation.axes.is_sorted() { x } else { x.permute_dims(&notation.axes[..]) };
    starts(notation).into_iter().fold(ours.ravel(), |x, first| x - first)
}

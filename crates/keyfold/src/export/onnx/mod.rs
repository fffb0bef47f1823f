//! A policy as an ONNX model.

mod graph;
mod layers;
mod messages;

use keyfold_array::{Array, DType, s};
use keyfold_envs::{Notation, Space};
use keyfold_rl::nn::{Encoder, Encoding, Linear};
use keyfold_rl::normalize::Standardizer;
use keyfold_rl::{Actor, Fault, Output, Policy};
use prost::Message;

use self::messages::{Attribute, BOOL, FLOAT, Graph, INT64, Model, OperatorSet, UINT8};

/// The bytes of an ONNX model (opset 17) from a batch of raw observations to the greedy actions.
/// `docs/runs.md` lists its inputs and outputs. A custom network is refused.
///
/// ```
/// let policy = keyfold::Config::load("sac_pendulum", &[])?.trainer(1)?.policy();
/// let model: Vec<u8> = keyfold::export::to_onnx(&policy)?;
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn to_onnx(policy: &Policy) -> Result<Vec<u8>, Fault> {
    let Policy { encoder, actor, .. } = policy;
    let mut graph = Graph { name: "policy".into(), ..Graph::default() };
    let interface = policy.interface.as_deref();
    // A stack is laid out in our way, whoever's its frames were.
    let notations = interface.filter(|it| it.frame_stack == 1).map(|it| &it.observations[..]);
    let features = graph.features(encoder, notations.unwrap_or_default())?;
    let choices = [actor.action_space().choices()];
    let mask = encoder.takes_masks.then(|| graph.input("action_mask", BOOL, &choices));
    let state = policy.gru().map(|gru| graph.input("state", FLOAT, &[gru.units()]));
    let (mut hidden, mut next_state) = (features, None);
    for torso in [&policy.shared, &actor.network.torso] {
        hidden = graph.body(hidden, &torso.body, encoder.encoding.width())?;
        if let Some((gru, state)) = torso.gru.as_ref().zip(state.clone()) {
            hidden = graph.gru(hidden, state, gru);
            next_state = Some((hidden.clone(), gru.units()));
        }
    }

    let space = actor.action_space();
    let integers = (space.choices() > 0).then(|| graph.discrete(hidden.clone(), mask, actor));
    let floats = match space.floats() {
        Some(Space::Box(bounds)) => Some(graph.continuous(hidden, actor, &bounds)?),
        _ => None,
    };
    for (at, (name, part, columns)) in space.columns().enumerate() {
        let (all, element, first) = match part {
            Space::Box(_) => (&floats, FLOAT, space.integers().count()),
            _ => (&integers, INT64, 0),
        };
        let all = all.clone().expect("the part is of that kind");
        let own = graph.columns(all, columns.start - first..columns.end - first);
        let notation = interface.map(|it| it.action_parts.get(at).unwrap_or(&it.action));
        graph.action(&port("actions", name), (own, element), part, notation);
    }
    if let Some((state, units)) = next_state {
        graph.output("next_state", state, FLOAT, &[units]);
    }
    let operators = OperatorSet { version: 17 };
    Ok(Model { ir_version: 8, producer: "keyfold".into(), graph, operators }.encode_to_vec())
}

/// The name of the input or output for a part, which has none if it is the only one.
fn port(whole: &str, part: &str) -> String {
    [whole, part].join(if part.is_empty() { "" } else { "." })
}

impl Graph {
    /// Outputs `values`, which are points of `space` along one axis, as `notation` writes them.
    fn action(
        &mut self,
        name: &str,
        (mut values, mut element): (String, i32),
        space: &Space,
        notation: Option<&Notation>,
    ) {
        match notation {
            Some(own) if element == FLOAT && own.is_whole() => {
                let nearest = self.apply("Round", [values], []);
                values = self.apply("Cast", [nearest], [Attribute::integer("to", INT64.into())]);
                element = INT64;
            }
            Some(own) if element == INT64 && own.start.iter().any(|&start| start != 0) => {
                values =
                    self.with("Add", values, &Array::from_slice(&own.start, [own.start.len()]));
            }
            _ => {}
        }
        let shape = notation.map_or_else(|| space.shape(), |own| own.shape.clone());
        let values = self.reshape(values, &shape);
        self.output(name, values, element, &shape);
    }

    fn features(&mut self, encoder: &Encoder, notations: &[Notation]) -> Result<String, Fault> {
        let (mut vectors, mut standardizers) = (Vec::new(), encoder.standardizers.iter());
        for (at, (name, part)) in encoder.encoding.parts().into_iter().enumerate() {
            let name = port("observations", name);
            let mut given =
                |element, shape: &[usize]| self.row(&name, element, shape, notations.get(at));
            vectors.push(match part {
                Encoding::Flatten(shape) => {
                    let x = given(FLOAT, shape);
                    standardizers.next().into_iter().fold(x, |x, by| self.standardize(x, by))
                }
                Encoding::Image(shape, high) => {
                    let bytes = given(UINT8, shape);
                    let x = self.floats(bytes);
                    self.with("Mul", x, &f64::from(*high).recip().into())
                }
                &Encoding::OneHot(count) => {
                    let integers = given(FLOAT, &[]);
                    self.one_hots(integers, &[count])
                }
                Encoding::OneHots(counts) => {
                    let integers = given(FLOAT, &[counts.len()]);
                    self.one_hots(integers, counts)
                }
                other => return Err(format!("{other:?} has no ONNX form").into()),
            });
        }
        Ok(self.concatenate(vectors))
    }

    /// An input that we hold in `shape` and that is written in `notation`, along one axis.
    fn row(
        &mut self,
        name: &str,
        element: i32,
        shape: &[usize],
        notation: Option<&Notation>,
    ) -> String {
        let mut x = self.input(name, element, notation.map_or(shape, |own| &own.shape));
        if let Some(own) = notation.filter(|own| !own.axes.is_sorted()) {
            let order: Vec<usize> =
                [0].into_iter().chain(own.axes.iter().map(|axis| axis + 1)).collect();
            x = self.apply("Transpose", [x], [Attribute::integers("perm", &order)]);
        }
        x = self.reshape(x, &[shape.iter().product()]);
        match notation.filter(|own| own.start.iter().any(|&start| start != 0)) {
            Some(own) => {
                let starts: Vec<f32> = own.start.iter().map(|&start| start as f32).collect();
                self.with("Sub", x, &starts.into())
            }
            None => x,
        }
    }

    fn standardize(
        &mut self,
        x: String,
        Standardizer { mean, scale, .. }: &Standardizer,
    ) -> String {
        let centred = self.with("Sub", x, mean);
        let scaled = self.with("Mul", centred, scale);
        self.clip(scaled, -Standardizer::LIMIT, Standardizer::LIMIT)
    }

    fn one_hots(&mut self, integers: String, counts: &[usize]) -> String {
        let one_hot = |(at, &count): (usize, &usize)| {
            let column = self.columns(integers.clone(), at..at + 1);
            let matches = self.with("Equal", column, &Array::arange(count).astype(DType::F32));
            self.floats(matches)
        };
        let vectors = counts.iter().enumerate().map(one_hot).collect();
        self.concatenate(vectors)
    }

    fn discrete(&mut self, hidden: String, mask: Option<String>, actor: &Actor) -> String {
        let mut scores = self.linear(hidden, &outputs(actor, 0..actor.action_space().choices()));
        if let Some(mask) = mask {
            let never = self.constant(&f64::NEG_INFINITY.into());
            scores = self.apply("Where", [mask, scores, never], []);
        }
        let mut end = 0;
        let best = |count: usize| {
            end += count;
            let own = self.columns(scores.clone(), end - count..end);
            self.apply("ArgMax", [own], [Attribute::integer("axis", 1)])
        };
        let integers = actor.action_space().integers().map(best).collect();
        self.concatenate(integers)
    }

    fn continuous(
        &mut self,
        hidden: String,
        actor: &Actor,
        bounds: &keyfold_envs::Bounds,
    ) -> Result<String, Fault> {
        let [low, high] = [bounds.low(), bounds.high()].map(Array::from);
        // Any deviations follow the means, and a greedy action does not need them.
        let first = actor.action_space().choices();
        let mut x = self.linear(hidden, &outputs(actor, first..first + low.size()));
        if matches!(actor.output, Output::Squashed(_)) && actor.log_std.is_some() {
            x = self.clip(x, -Actor::SDE_MEAN_LIMIT, Actor::SDE_MEAN_LIMIT);
        }
        match actor.output {
            Output::Means | Output::ScaledMeans => {}
            Output::Squashed(_) | Output::Tanh => x = self.apply("Tanh", [x], []),
            other => return Err(format!("{other:?} has no ONNX form").into()),
        }
        if let Some([middle, half]) = actor.units().filter(|_| actor.output != Output::Means) {
            x = self.with("Mul", x, &half);
            x = self.with("Add", x, &middle);
        }
        Ok(self.clip(x, low, high))
    }
}

/// The part of the actor's head that gives these of its outputs.
fn outputs(actor: &Actor, range: std::ops::Range<usize>) -> Linear {
    let Linear { weight, bias } = &actor.network.head;
    Linear { weight: weight.get(s![.., range.clone()]), bias: bias.get(s![range]) }
}

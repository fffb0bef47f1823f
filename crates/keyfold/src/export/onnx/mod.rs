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

    let (mut actions, mut element) = match actor.action_space() {
        Space::Box(bounds) => (graph.continuous(hidden, actor, bounds)?, FLOAT),
        _ => (graph.discrete(hidden, mask, actor), INT64),
    };
    let notation = interface.map(|interface| &interface.action);
    match notation {
        Some(own) if element == FLOAT && own.is_whole() => {
            let nearest = graph.apply("Round", [actions], []);
            (actions, element) =
                (graph.apply("Cast", [nearest], [Attribute::integer("to", INT64.into())]), INT64);
        }
        Some(own) if element == INT64 && own.start.iter().any(|&start| start != 0) => {
            actions = graph.with("Add", actions, &Array::from_slice(&own.start, [own.start.len()]));
        }
        _ => {}
    }
    let shape = notation.map_or_else(|| actor.action_space().shape(), |own| own.shape.clone());
    let actions = graph.reshape(actions, &shape);
    graph.output("actions", actions, element, &shape);
    if let Some((state, units)) = next_state {
        graph.output("next_state", state, FLOAT, &[units]);
    }
    let operators = OperatorSet { version: 17 };
    Ok(Model { ir_version: 8, producer: "keyfold".into(), graph, operators }.encode_to_vec())
}

impl Graph {
    fn features(&mut self, encoder: &Encoder, notations: &[Notation]) -> Result<String, Fault> {
        let (mut vectors, mut standardizers) = (Vec::new(), encoder.standardizers.iter());
        for (at, (name, part)) in encoder.encoding.parts().into_iter().enumerate() {
            let name = ["observations", name].join(if name.is_empty() { "" } else { "." });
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
        let mut scores = self.linear(hidden, &actor.network.head);
        if let Some(mask) = mask {
            let never = self.constant(&f64::NEG_INFINITY.into());
            scores = self.apply("Where", [mask, scores, never], []);
        }
        let mut end = 0;
        let best = |&count: &usize| {
            end += count;
            let own = self.columns(scores.clone(), end - count..end);
            self.apply("ArgMax", [own], [Attribute::integer("axis", 1)])
        };
        let integers = actor.action_space().classes().iter().map(best).collect();
        self.concatenate(integers)
    }

    fn continuous(
        &mut self,
        hidden: String,
        actor: &Actor,
        bounds: &keyfold_envs::Bounds,
    ) -> Result<String, Fault> {
        let (head, [low, high]) =
            (&actor.network.head, [bounds.low(), bounds.high()].map(Array::from));
        // Any deviations follow the means, and a greedy action does not need them.
        let means = Linear {
            weight: head.weight.get(s![.., ..low.size()]),
            bias: head.bias.get(s![..low.size()]),
        };
        let mut x = self.linear(hidden, &means);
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

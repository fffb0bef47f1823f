//! Cooperative navigation (Lowe et al. 2017, arXiv:1706.02275), as in mpe2's `simple_spread_v4`.

use keyfold_array::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::frame::ink;
use crate::{AgentSpec, Agents, AnyPoint, EnvError, Frame, MultiAgentEnv, Space, Status};

const SECONDS_PER_STEP: f64 = 0.1;
/// The share of its velocity that an agent keeps in a step.
const KEPT_VELOCITY: f64 = 0.75;
const THRUST: f64 = 5.0;
const RADIUS: f64 = 0.15;
/// The force between two agents for each unit of their overlap.
const STIFFNESS: f64 = 100.0;
/// The distance over which that force sets in.
const CONTACT_MARGIN: f64 = 1e-3;

type Vector = [f64; 2];

fn offset(from: Vector, to: Vector) -> Vector {
    [to[0] - from[0], to[1] - from[1]]
}

fn distance(from: Vector, to: Vector) -> f64 {
    let [x, y] = offset(from, to);
    (x * x + y * y).sqrt()
}

/// The `env_options` of `Spread-v0`, named as in mpe2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct SpreadOptions {
    /// The number of agents, and of landmarks.
    #[serde(rename = "N")]
    pub agents: usize,
    /// The weight of an agent's own collisions in its reward. The landmarks have the rest.
    pub local_ratio: f64,
    /// Whether an action is five forces from 0 to 1, and not a choice of one.
    pub continuous_actions: bool,
}

impl Default for SpreadOptions {
    fn default() -> Self {
        Self { agents: 3, local_ratio: 0.5, continuous_actions: false }
    }
}

/// Agents in a plane must cover as many landmarks, without colliding.
///
/// An agent sees its velocity and position, the offsets of the landmarks and of the other agents,
/// and two zeros for each other agent. Its actions are nothing, left, right, down and up.
///
/// ```
/// # use keyfold_envs::{*, games::Spread};
/// check_env(&EnvFactory::of_agents(|| Ok(Spread::default())).time_limit(Spread::TIME_LIMIT))?;
/// # Ok::<(), CheckError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Spread {
    /// Each agent's position.
    pub positions: Vec<[f64; 2]>,
    /// Each agent's velocity.
    pub velocities: Vec<[f64; 2]>,
    /// Each landmark's position.
    pub landmarks: Vec<[f64; 2]>,
    options: SpreadOptions,
}

impl Default for Spread {
    fn default() -> Self {
        Self::new(&SpreadOptions::default()).expect("the default options are valid")
    }
}

impl Spread {
    /// The time limit of `Spread-v0`, in steps.
    pub const TIME_LIMIT: u64 = 25;

    /// The task with no time limit.
    pub fn new(options: &SpreadOptions) -> Result<Self, EnvError> {
        let &SpreadOptions { agents, local_ratio, .. } = options;
        ensure!((1..=256).contains(&agents), "`N` is {agents}, but must be from 1 to 256");
        ensure!(
            (0.0..=1.0).contains(&local_ratio),
            "`local_ratio` is {local_ratio}, but must be from 0 to 1"
        );
        let [positions, velocities, landmarks] = [(); 3].map(|()| vec![[0.0; 2]; agents]);
        Ok(Self { positions, velocities, landmarks, options: options.clone() })
    }

    fn thrust(&self, AnyPoint(action): &AnyPoint) -> Vector {
        let words = action.as_chunks().0;
        let strength = |direction: usize| match self.options.continuous_actions {
            true => f32::from_ne_bytes(words[direction]).clamp(0.0, 1.0),
            false => f32::from(i32::from_ne_bytes(words[0]) as usize == direction),
        };
        [strength(2) - strength(1), strength(4) - strength(3)].map(|net| f64::from(net) * THRUST)
    }

    /// The force on an agent at `own` from an agent at `other`.
    fn contact_force(own: Vector, other: Vector) -> Vector {
        let apart = distance(other, own);
        // Two agents in one place have no direction to push each other in.
        if apart == 0.0 {
            return [0.0; 2];
        }
        let overlap = (2.0 * RADIUS - apart) / CONTACT_MARGIN;
        let softened = (overlap.max(0.0) + libm::log1p(libm::exp(-overlap.abs()))) * CONTACT_MARGIN;
        offset(other, own).map(|along| STIFFNESS * along / apart * softened)
    }

    fn others(&self, agent: usize) -> impl Iterator<Item = Vector> {
        self.positions[..agent].iter().chain(&self.positions[agent + 1..]).copied()
    }
}

impl MultiAgentEnv for Spread {
    type Observation = Vec<f32>;
    type Action = AnyPoint;

    fn agents(&self) -> Agents {
        let SpreadOptions { agents, continuous_actions, .. } = self.options;
        let actions = if continuous_actions {
            Space::bounded([0.0; 5], [1.0; 5])
        } else {
            Space::Discrete(5)
        };
        let spec = |at| {
            AgentSpec::new(format!("agent_{at}"), Space::unbounded([6 * agents]), actions.clone())
        };
        Agents::new((0..agents).map(spec))
    }

    fn reset(&mut self, key: Key) -> Result<(), EnvError> {
        let mut rng = key.into_rng();
        for place in self.positions.iter_mut().chain(&mut self.landmarks) {
            *place = [(); 2].map(|()| rng.uniform(-1.0, 1.0).into());
        }
        self.velocities.fill([0.0; 2]);
        Ok(())
    }

    fn step(
        &mut self,
        actions: &[Option<AnyPoint>],
        _: Key,
        rewards: &mut [f32],
    ) -> Result<(), EnvError> {
        let count = self.options.agents;
        let mut forces = Vec::from_iter(actions.iter().flatten().map(|action| self.thrust(action)));
        ensure!(forces.len() == count, "each of the {count} agents needs an action");
        for first in 0..count {
            for second in first + 1..count {
                let push = Self::contact_force(self.positions[first], self.positions[second]);
                forces[first] = [0, 1].map(|axis| forces[first][axis] + push[axis]);
                forces[second] = offset(push, forces[second]);
            }
        }
        for ((position, velocity), force) in
            self.positions.iter_mut().zip(&mut self.velocities).zip(forces)
        {
            for axis in 0..2 {
                position[axis] += velocity[axis] * SECONDS_PER_STEP;
                velocity[axis] = velocity[axis] * KEPT_VELOCITY + force[axis] * SECONDS_PER_STEP;
            }
        }

        let nearest_agent = |&landmark: &Vector| {
            self.positions
                .iter()
                .map(|&agent| distance(landmark, agent))
                .fold(f64::INFINITY, f64::min)
        };
        let uncovered: f64 = self.landmarks.iter().map(nearest_agent).sum();
        let ratio = self.options.local_ratio;
        for (agent, reward) in rewards.iter_mut().enumerate() {
            let collides = |&other: &Vector| distance(self.positions[agent], other) < 2.0 * RADIUS;
            let collisions = self.others(agent).filter(collides).count() as f64;
            *reward = (-uncovered * (1.0 - ratio) - collisions * ratio) as f32;
        }
        Ok(())
    }

    fn status(&self, _: usize) -> Status {
        Status::Acting
    }

    fn observe(&self, agent: usize) -> Vec<f32> {
        let own = self.positions[agent];
        let offsets =
            self.landmarks.iter().copied().chain(self.others(agent)).map(|to| offset(own, to));
        let mut observation = vec![0.0; 6 * self.options.agents];
        for (pair, vector) in observation
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip([self.velocities[agent], own].into_iter().chain(offsets))
        {
            *pair = vector.map(|value| value as f32);
        }
        observation
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(
            bytemuck::cast_slice(
                &[&self.positions[..], &self.velocities, &self.landmarks].concat(),
            )
            .into(),
        )
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        let each = size_of_val(&self.positions[..]);
        ensure!(
            saved.len() == 3 * each,
            "the saved state has {} bytes, not {}",
            saved.len(),
            3 * each
        );
        for (own, bytes) in [&mut self.positions, &mut self.velocities, &mut self.landmarks]
            .into_iter()
            .zip(saved.chunks(each))
        {
            bytemuck::cast_slice_mut(own).copy_from_slice(bytes);
        }
        Ok(())
    }

    fn render(&self) -> Option<Frame> {
        let pixels_per_unit = 120.0;
        let pixel = |[x, y]: Vector| [180.0 + pixels_per_unit * x, 180.0 - pixels_per_unit * y];
        let agents = self.positions.iter().map(|&place| (place, RADIUS, ink::BLUE));
        let landmarks = self.landmarks.iter().map(|&place| (place, 0.05, ink::DARK));
        let blank = Frame::new(360, 360).lasting(SECONDS_PER_STEP);
        Some(agents.chain(landmarks).fold(blank, |frame, (place, radius, color)| {
            frame.circle(pixel(place), pixels_per_unit * radius, color)
        }))
    }
}

//! An array environment as an [`Env`].

use std::sync::Arc;

use keyfold_array::prelude::*;

use super::{ArrayEnv, ArrayEnvs, ArrayStep};
use crate::{AnyPoint, Env, EnvError, Frame, Observations, Outcome, Space, Step, TimeLimit};

type State = Vec<Array>;
type Function<T, U> = Box<dyn Fn(T) -> U + Send + Sync>;

/// The compiled functions, which all environments share so that they compile once.
pub(super) struct Compiled {
    reset: Function<Key, (State, Observations)>,
    step: Function<(State, Array, Key), (ArrayStep<State>, Observations)>,
}

impl Compiled {
    pub fn of(env: &Arc<dyn ArrayEnv<State = State>>) -> Self {
        let [for_resets, for_steps] = [env.clone(), env.clone()];
        let reset = jit(move |key| {
            let state = for_resets.reset(key);
            let observation = for_resets.observe(&state);
            (state, observation)
        });
        let step = jit(move |(state, action, key)| {
            let step = for_steps.step(state, &action, key);
            let observation = for_steps.observe(&step.state);
            (step, observation)
        });
        Self { reset: Box::new(reset), step: Box::new(step) }
    }
}

struct SingleEnv {
    envs: ArrayEnvs,
    spaces: [Space; 2],
    state: State,
    observation: Observations,
}

impl ArrayEnvs {
    /// One environment as an [`Env`], which computes on the CPU.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::Key};
    /// let mut env = ArrayEnvs::new(arrays::Pendulum::default())?.single();
    /// assert_eq!(env.reset(Key::new(0))?.0.len(), 3 * size_of::<f32>());
    /// # Ok::<(), EnvError>(())
    /// ```
    pub fn single(&self) -> impl Env<Observation = AnyPoint, Action = AnyPoint> + use<> {
        let (state, observation) = (self.compiled.reset)(on_cpu(Key::new(0)));
        let spaces = [self.env.observation_space(), self.env.action_space()];
        TimeLimit::new(SingleEnv { envs: self.clone(), spaces, state, observation }, self.limit)
    }
}

fn on_cpu<T: Tree>(tree: T) -> T {
    let mut is_there = true;
    tree::for_each(&tree, |leaf| is_there &= leaf.device() == Device::default());
    if is_there { tree } else { keyfold_array::device_get(&tree) }
}

impl SingleEnv {
    fn point(&self) -> AnyPoint {
        AnyPoint(
            self.spaces[0]
                .parts()
                .flat_map(|(name, _)| self.observation[name].as_bytes())
                .copied()
                .collect(),
        )
    }
}

impl Env for SingleEnv {
    type Observation = AnyPoint;
    type Action = AnyPoint;

    fn observation_space(&self) -> Space {
        self.spaces[0].clone()
    }

    fn action_space(&self) -> Space {
        self.spaces[1].clone()
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        (self.state, self.observation) = (self.envs.compiled.reset)(on_cpu(key));
        Ok(self.point())
    }

    fn step(&mut self, action: AnyPoint, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        let AnyPoint(bytes) = crate::point::decode(&self.spaces[1], &action.0)?;
        let action = self.spaces[1].to_array(&bytes).squeeze_axis(0);
        let (step, observation) =
            (self.envs.compiled.step)(on_cpu((self.state.clone(), action, key)));
        self.state = step.state;
        self.observation = observation;
        Ok(Step::new(
            self.point(),
            step.reward.item(),
            Outcome::from_flags(step.terminated.item(), false),
        ))
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        self.observation.mask.as_ref().map(Array::to_vec)
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(
            tree::leaves(&(self.state.clone(), self.observation.clone()))
                .iter()
                .flat_map(Array::as_bytes)
                .copied()
                .collect(),
        )
    }

    fn restore(&mut self, mut saved: &[u8]) -> Result<(), EnvError> {
        ensure!(
            self.save().is_none_or(|own| own.len() == saved.len()),
            "the saved state has {} bytes, and is of another task",
            saved.len()
        );
        let read = |leaf: &Array| {
            let bytes = saved.split_off(..leaf.as_bytes().len()).expect("the lengths agree");
            Array::from_bytes(bytes, leaf.shape(), leaf.dtype())
        };
        (self.state, self.observation) =
            on_cpu(tree::map(&(self.state.clone(), self.observation.clone()), read));
        Ok(())
    }

    fn render(&self) -> Option<Frame> {
        self.envs.env.render(&self.state)
    }
}

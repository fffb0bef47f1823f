//! Scoring a trainer's policy, in environments of its own.

use keyfold_array::random::KeyStream;
use keyfold_array::{Key, with_default_device};
use keyfold_envs::{EnvFactory, VecEnv};

use super::Trainer;
use crate::{Algorithm, Evaluation, EvaluationPlan, Player, TrainError};

pub(super) struct Evaluator {
    factory: EnvFactory,
    plan: EvaluationPlan,
    keys: KeyStream,
    /// The last evaluation's environments, in case they can be used again.
    envs: Option<VecEnv>,
    /// Whether these environments and the training environments are never open at once.
    takes_turns: bool,
}

impl Evaluator {
    pub fn new(factory: &EnvFactory, key: Key) -> Self {
        let factory = factory.clone();
        let plan = EvaluationPlan::new(20);
        let keys = key.into_stream();
        Self { factory, plan, keys, envs: None, takes_turns: false }
    }
}

impl<A: Algorithm> Trainer<A> {
    /// Makes the trainer evaluate in environments from `factory`, as `plan` says. With
    /// `take_turns`, the training environments are closed during an evaluation. They are closed
    /// anyway if both kinds cannot be open at once.
    ///
    /// ```
    /// # use keyfold_rl::{*, envs::*};
    /// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
    /// let mut trainer = Trainer::new(&factory, &Setup::new(1000, 4), 0, &A2cConfig::default())?
    ///     .evaluating_in(&factory.time_limit(2), EvaluationPlan::new(3), false);
    /// assert_eq!(trainer.evaluate_while(|| true)?.unwrap().mean_return(), 2.0);
    /// # Ok::<(), TrainError>(())
    /// ```
    #[must_use]
    pub fn evaluating_in(
        mut self,
        factory: &EnvFactory,
        plan: EvaluationPlan,
        take_turns: bool,
    ) -> Self {
        let factory = factory.clone();
        let takes_turns = take_turns;
        self.evaluator = Evaluator { factory, plan, envs: None, takes_turns, ..self.evaluator };
        self
    }

    /// Plays `episodes` episodes in new environments, from starts that depend only on the seed and
    /// the step. The actions are greedy unless the trainer's plan samples them.
    pub fn evaluate(&self, episodes: usize) -> Result<Evaluation, TrainError> {
        let plan = EvaluationPlan { episodes, ..self.evaluator.plan };
        with_default_device(self.device, || {
            let mut envs =
                plan.open(&self.evaluator.factory, self.evaluator.keys.get(self.steps()))?;
            Ok(self.play(plan, &mut envs, || true)?.expect("nothing stopped it"))
        })
    }

    /// As [`Self::evaluate`], by the trainer's [plan](Self::evaluating_in), and in the last
    /// evaluation's environments if possible. It gives `None` as soon as `continues` returns false,
    /// which it asks at each step.
    pub fn evaluate_while(
        &mut self,
        continues: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, TrainError> {
        self.evaluate_by(self.evaluator.plan, continues)
    }

    /// As [`Self::evaluate_while`], from the same starts, but always with sampled actions.
    pub fn evaluate_sampled_while(
        &mut self,
        continues: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, TrainError> {
        self.evaluate_by(EvaluationPlan { is_sampled: true, ..self.evaluator.plan }, continues)
    }

    fn evaluate_by(
        &mut self,
        plan: EvaluationPlan,
        continues: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, TrainError> {
        with_default_device(self.device, || {
            let mut envs = self.evaluation_envs()?;
            let played = self.play(plan, &mut envs, continues)?;
            self.evaluator.envs = Some(envs).filter(|_| !self.evaluator.takes_turns);
            Ok(played)
        })
    }

    /// Whether training continued with new episodes after an evaluation, because the evaluation
    /// closed environments whose state could not be restored.
    pub fn has_lost_episodes(&self) -> bool {
        self.has_lost_episodes
    }

    fn evaluation_envs(&mut self) -> Result<VecEnv, TrainError> {
        let Evaluator { factory, plan, keys, envs, takes_turns } = &mut self.evaluator;
        let steps = self.steps;
        if let Some(mut envs) = envs.take()
            && envs.restart(keys.get(steps))?
        {
            return Ok(envs);
        }
        if !*takes_turns && let Ok(envs) = plan.open(factory, keys.get(steps)) {
            return Ok(envs);
        }
        *takes_turns = true;
        self.envs.close()?;
        Ok(plan.open(factory, keys.get(steps))?)
    }

    fn play(
        &self,
        plan: EvaluationPlan,
        envs: &mut VecEnv,
        mut continues: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, TrainError> {
        // The environments derive their keys from this key by their indices, which are lower.
        let key = self.evaluator.keys.get(self.steps()).fold_in(u32::MAX);
        let plan = EvaluationPlan { longest_seen: self.longest_episode(), ..plan };
        let played = match self.team() {
            Some(team) => team.evaluate(plan, envs, key, continues),
            None => {
                let greedy = Player::new(self.policy());
                let mut player = if plan.is_sampled { greedy.sampling(key) } else { greedy };
                plan.play_in(envs, |seen, starts| continues().then(|| player.act(seen, starts)))
            }
        };
        played.map_err(|error| self.blame(error.into()))
    }
}

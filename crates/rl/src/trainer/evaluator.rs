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
    /// Those of the last evaluation, in case they can be used again.
    envs: Option<VecEnv>,
    /// Whether they and the training environments are never open at once.
    takes_turns: bool,
}

impl Evaluator {
    pub fn new(factory: &EnvFactory, key: Key) -> Self {
        let (factory, plan, keys) = (factory.clone(), EvaluationPlan::new(20), key.into_stream());
        Self { factory, plan, keys, envs: None, takes_turns: false }
    }
}

impl<A: Algorithm> Trainer<A> {
    /// Has it evaluate in environments from `factory`, as `plan` says. If they `take_turns`, the
    /// training environments are closed meanwhile, as they are anyway if both cannot be opened.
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
        let (factory, takes_turns) = (factory.clone(), take_turns);
        self.evaluator = Evaluator { factory, plan, envs: None, takes_turns, ..self.evaluator };
        self
    }

    /// Plays `episodes` episodes, greedily unless its plan is sampled, in new environments, from starts that depend only on the
    /// seed and the step.
    pub fn evaluate(&self, episodes: usize) -> Result<Evaluation, TrainError> {
        let plan = EvaluationPlan { episodes, ..self.evaluator.plan };
        with_default_device(self.device, || {
            let mut envs =
                plan.open(&self.evaluator.factory, self.evaluator.keys.get(self.steps()))?;
            Ok(self.play(plan, &mut envs, || true)?.expect("nothing stopped it"))
        })
    }

    /// As [`Self::evaluate`], by its [plan](Self::evaluating_in), and in the last evaluation's
    /// environments if it can. It asks at each step whether it `goes_on`, and gives nothing if not.
    pub fn evaluate_while(
        &mut self,
        goes_on: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, TrainError> {
        self.evaluate_by(self.evaluator.plan, goes_on)
    }

    /// As [`Self::evaluate_while`], from the same starts, with drawn actions whatever its plan says.
    pub fn evaluate_sampled_while(
        &mut self,
        goes_on: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, TrainError> {
        self.evaluate_by(EvaluationPlan { is_sampled: true, ..self.evaluator.plan }, goes_on)
    }

    fn evaluate_by(
        &mut self,
        plan: EvaluationPlan,
        goes_on: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, TrainError> {
        with_default_device(self.device, || {
            let mut envs = self.evaluation_envs()?;
            let played = self.play(plan, &mut envs, goes_on)?;
            self.evaluator.envs = Some(envs).filter(|_| !self.evaluator.takes_turns);
            Ok(played)
        })
    }

    /// Whether training went on with new episodes after an evaluation, since it had to close
    /// environments that could not go on.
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
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, TrainError> {
        let mut player = Player::new(self.policy());
        if plan.is_sampled {
            // The environments take their keys from this one by their indices, which are lower.
            player = player.sampling(self.evaluator.keys.get(self.steps()).fold_in(u32::MAX));
        }
        EvaluationPlan { longest_seen: self.longest_episode(), ..plan }
            .play_in(envs, |seen, starts| goes_on().then(|| player.act(seen, starts)))
            .map_err(|error| self.blame(error.into()))
    }
}

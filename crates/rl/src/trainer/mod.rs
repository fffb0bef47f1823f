mod evaluator;
mod stack;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use keyfold_array::{
    Array, Call, CallResult, DType, Device, Key, default_device, device_get, device_name,
    device_put, is_jit_enabled, jit, read_back, with_default_device, with_threads,
};
use keyfold_envs::{EnvFactory, Episode, NonFiniteAction, SavedEnvs, VecEnv};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::evaluator::Evaluator;
pub use self::stack::TrainerStack;
use crate::agents::Team;
use crate::compiled::all_finite;
use crate::transfer::converted;
use crate::{
    Algorithm, AlgorithmConfig, AnyAlgorithm, Compiled, Evaluation, Fault, Metrics, PendingStep,
    Policy, Saved, SettingError, Setup, Snapshot, Task, TracedIteration, TrainError, memory,
};

/// The training return is a mean over this many of the latest episodes.
pub(crate) const RECENT_EPISODES: usize = 100;
/// The name of that mean. An algorithm that knows a better measure, as self-play does, logs it itself.
pub(crate) const RECENT_RETURN: &str = "rollout/ep_rew_mean";
/// After this many steps, observations and rewards that have not changed yet are worth a note.
const STEPS_TO_JUDGE: u64 = 10_000;

/// One run of an algorithm, advanced an iteration at a time. The [crate's page](crate) has an
/// example.
///
/// The seed gives the algorithm, the environments and evaluation a key each, so looking at a run
/// never changes it.
pub struct Trainer<A: Algorithm = AnyAlgorithm> {
    algorithm: A,
    /// This is `None` after a step has failed, unless an environment failed and the algorithm kept
    /// its state.
    state: Option<A::State>,
    /// The rest of an iteration that has begun, while a stack makes its call.
    pending: Option<PendingStep<A::State>>,
    /// Where the algorithm's clock last stood.
    steps: u64,
    envs: VecEnv,
    factory: EnvFactory,
    evaluator: Evaluator,
    /// Whether episodes were lost when the environments last had to close.
    has_lost_episodes: bool,
    record: Record,
    /// The device of the state. For a compiled iteration that is the CPU, wherever it computes.
    device: Device,
    threads: usize,
    /// Tells whether all of some arrays are finite, in one call.
    are_finite: Compiled<Vec<Array>, Array>,
}

impl<A: Algorithm> std::fmt::Debug for Trainer<A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trainer").field("steps", &self.steps()).finish_non_exhaustive()
    }
}

/// What the metrics are made from.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    recent: VecDeque<Episode>,
    /// The latest value of each of the algorithm's metrics, as bits, since JSON has no NaN.
    learning: BTreeMap<String, u32>,
    /// The steps of the longest episode so far.
    #[serde(default)]
    longest: u64,
    /// Whether any episode has said if it met its goal.
    #[serde(default)]
    has_a_goal: bool,
    /// Whether any episode has paid the learner something other than its score.
    #[serde(default)]
    is_shaped: bool,
}

impl Record {
    fn add(&mut self, metrics: &Metrics, episodes: Vec<Episode>) {
        for (name, value) in metrics.iter() {
            match self.learning.get_mut(name) {
                Some(bits) => *bits = value.to_bits(),
                None => _ = self.learning.insert(name.to_owned(), value.to_bits()),
            }
        }
        for episode in episodes {
            self.longest = self.longest.max(episode.length);
            self.has_a_goal |= episode.is_success.is_some();
            self.is_shaped |= episode.shaping != 0.0;
            self.recent.push_back(episode);
        }
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_EPISODES));
    }
}

impl<A: Algorithm> Trainer<A> {
    /// Makes the environments, and builds and initialises the algorithm of `config` for them.
    /// It learns on what is now the [default device](keyfold_array::with_default_device).
    pub fn new(
        factory: &EnvFactory,
        setup: &Setup,
        seed: u64,
        config: &(impl AlgorithmConfig<Algorithm = A> + ?Sized),
    ) -> Result<Self, TrainError> {
        setup.check()?;
        device_name(default_device())?;
        let [algorithm_key, env_key, evaluation_key] = Key::new(seed).split();
        // What an environment draws must not depend on the device.
        let [env_key, evaluation_key] = device_get(&[env_key, evaluation_key]);
        let envs = VecEnv::new(factory, setup.num_envs, env_key)?;
        let task = Task::of(&envs, setup)?;
        if task.agents.is_some() && !config.takes_several_agents() {
            let problem = "has several agents, so the algorithm's settings must be wrapped in a `MultiAgentConfig`";
            return Err(SettingError::new("env", problem).into());
        }
        let algorithm = memory::counting(|| config.build(&task)).0?;
        let device =
            if algorithm.compiled().is_some() { Device::default() } else { default_device() };
        let state =
            with_default_device(device, || algorithm.init(device_put(&algorithm_key, device)))?;
        if state.parameters().is_empty() {
            let problem = "has no parameters in its state; wrap them in `tree::Trained`";
            return Err(SettingError::new("algorithm", problem).into());
        }
        Ok(Self {
            steps: algorithm.steps(&state, &envs),
            state: Some(state),
            pending: None,
            algorithm,
            envs,
            factory: factory.clone(),
            evaluator: Evaluator::new(factory, evaluation_key),
            has_lost_episodes: false,
            record: Record::default(),
            device,
            threads: 1,
            are_finite: Box::new(jit(all_finite)),
        })
    }

    /// Lets large networks learn on up to `threads` threads, which changes no result. The
    /// environments have [their own setting](EnvFactory::with_threads).
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Runs one iteration. After an error the run is over, and using its state panics unless the
    /// trainer still [has a state](Self::has_state).
    pub fn step(&mut self) -> Result<(), TrainError> {
        self.reopen_envs()?;
        let state = self.state.take().expect(FAILED);
        let before = self.envs.steps();
        let step = || self.algorithm.step(state, &mut self.envs);
        let stepped = with_default_device(self.device, || with_threads(self.threads, step));
        let (state, metrics) = stepped.map_err(|aborted| {
            self.steps += self.envs.steps() - before;
            let error = self.blame(aborted.error);
            if let (TrainError::Env(_), Some((state, steps))) = (&error, aborted.kept) {
                self.envs.forget_since(steps);
                self.steps = self.algorithm.steps(&state, &self.envs);
                self.state = Some(state);
            }
            error
        })?;
        self.accept(state, metrics)
    }

    /// The first half of [`Self::step`], for a [`Stacker`](keyfold_array::Stacker). It gives the
    /// iteration's call, whose result goes to [`Self::finish_step`]. An iteration that is not
    /// [compiled](Self::is_compiled) is taken at once, and gives no call. [`TrainerStack`] does both.
    pub fn begin_step(&mut self) -> Result<Option<Call>, TrainError> {
        self.reopen_envs()?;
        let Some(compiled) = self.algorithm.compiled().filter(|_| is_jit_enabled()) else {
            return self.step().map(|()| None);
        };
        let (call, pending) = compiled.begin(self.state.take().expect(FAILED), self.steps);
        self.pending = Some(pending);
        Ok(Some(call))
    }

    /// The second half of [`Self::step`]. Panics unless [`Self::begin_step`] has given a call.
    pub fn finish_step(&mut self, result: &CallResult) -> Result<(), TrainError> {
        let pending = self.pending.take().expect("finish_step: no step has begun");
        let stepped = with_default_device(self.device, || pending.finish(result, &mut self.envs));
        self.steps = self.envs.steps();
        stepped.and_then(|(state, metrics)| self.accept(state, metrics))
    }

    /// Opens the training environments again if an evaluation had to close them.
    fn reopen_envs(&mut self) -> Result<(), TrainError> {
        if self.envs.is_closed() {
            let reopen = || self.envs.reopen(&self.factory);
            let continues = with_default_device(self.device, reopen)?;
            self.has_lost_episodes = !continues || !self.unrestored().is_empty();
            if !continues {
                self.abandon_episodes();
            }
        }
        Ok(())
    }

    /// Keeps the state and the metrics of an iteration, unless the run has diverged.
    fn accept(&mut self, state: A::State, metrics: Metrics) -> Result<(), TrainError> {
        self.steps = self.algorithm.steps(&state, &self.envs);
        // A compiled iteration has checked its parameters itself.
        let are_finite = match self.device.is_cpu() {
            true => (self.is_compiled() || state.parameters().iter().all(is_finite)).into(),
            false => (self.are_finite)(state.parameters()),
        };
        let for_the_host = (metrics, are_finite);
        read_back(&for_the_host);
        let (metrics, are_finite) = for_the_host;
        metrics.check(are_finite.item(), self.steps())?;
        self.state = Some(state);
        self.record.add(&metrics, self.envs.take_episodes());
        Ok(())
    }

    /// Whether an iteration is one compiled function, its environments included. A [`TrainerStack`]
    /// makes one `vmap` of such iterations.
    pub fn is_compiled(&self) -> bool {
        self.algorithm.compiled().is_some()
    }

    /// A [compiled](Self::is_compiled) iteration as a graph. The trainer first takes any warm-up.
    ///
    /// ```
    /// # use keyfold_rl::{*, envs::*};
    /// let factory = EnvFactory::of_arrays(ArrayEnvs::new(arrays::CartPole::default())?);
    /// let mut trainer = Trainer::new(&factory, &Setup::new(1000, 4), 0, &A2cConfig::default())?;
    /// assert!(trainer.trace()?.unwrap().news.contains(&"train/learning_rate".into()));
    /// # Ok::<(), Fault>(())
    /// ```
    pub fn trace(&mut self) -> Result<Option<TracedIteration>, TrainError> {
        while let Some(compiled) = self.algorithm.compiled().filter(|_| !self.is_finished()) {
            let trace = || compiled.trace(self.state(), self.steps);
            if let Some(traced) = with_default_device(self.device, trace) {
                return Ok(Some(traced));
            }
            self.step()?;
        }
        Ok(None)
    }

    fn abandon_episodes(&mut self) {
        let state = self.state.as_mut().expect(FAILED);
        with_default_device(self.device, || self.algorithm.abandon_episodes(state));
    }

    /// Whether the trainer can give a policy and a snapshot. After an environment has failed, the
    /// built-in algorithms keep the state of the last step that they learnt from. A run continues
    /// from that state with new episodes.
    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    /// Whether the environments can save their state, so that a run continues exactly from a
    /// snapshot.
    pub fn saves_exactly(&mut self) -> Result<bool, TrainError> {
        Ok(self.envs.save()?.is_exact())
    }

    /// An action that is not finite counts as divergence, since finite parameters can be large
    /// enough to cause it.
    fn blame(&self, error: TrainError) -> TrainError {
        match error {
            TrainError::Env(error) if error.cause.is::<NonFiniteAction>() => {
                TrainError::Diverged { step: self.steps(), what: error.cause.to_string() }
            }
            error => error,
        }
    }

    /// Everything that the rest of the run depends on.
    ///
    /// ```
    /// # use keyfold_rl::{*, envs::*};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("checkpoint");
    /// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
    /// let start = || Trainer::new(&factory, &Setup::new(1000, 4), 0, &A2cConfig::default());
    /// let (mut first, mut second) = (start()?, start()?);
    /// first.step()?;
    /// first.snapshot()?.save(&path)?;
    /// second.restore(&Snapshot::load(&path)?)?;
    /// assert_eq!(first.digest(), second.digest());
    /// # Ok::<(), Fault>(())
    /// ```
    pub fn snapshot(&mut self) -> Result<Snapshot, TrainError> {
        self.fill(Snapshot::default())
    }

    /// As [`Self::snapshot`], to be saved in `folder`. A replay buffer is not copied. Its new steps
    /// since the last call are written to `folder` now, in files that the snapshot names.
    pub fn snapshot_in(&mut self, folder: impl AsRef<Path>) -> Result<Snapshot, TrainError> {
        self.fill(Snapshot::streaming_to(folder.as_ref()))
    }

    fn fill(&mut self, mut snapshot: Snapshot) -> Result<Snapshot, TrainError> {
        with_default_device(self.device, || self.state().save_in(&mut snapshot, "state"));
        snapshot.list_learnt();
        snapshot.put_data("envs", &self.envs.save()?);
        snapshot.put_data("record", &self.record);
        Ok(snapshot)
    }

    /// Continues from the snapshot of a trainer that was made with the same arguments.
    ///
    /// Returns whether the run continues exactly. If the environments cannot save their state, it
    /// continues with new episodes. Otherwise [`Self::unrestored`] names what is missing. After an
    /// error the run is over.
    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Fault> {
        let mut state = self.state.take().expect(FAILED);
        with_default_device(self.device, || state.restore_from(snapshot, "state"))?;
        let envs: SavedEnvs = snapshot.data("envs")?;
        let is_exact = with_default_device(self.device, || self.envs.restore(envs))?;
        self.steps = self.algorithm.steps(&state, &self.envs);
        self.record = snapshot.data("record")?;
        self.state = Some(state);
        if !is_exact {
            self.abandon_episodes();
        }
        Ok(!self.algorithm.acts() || (is_exact && self.unrestored().is_empty()))
    }

    /// Takes over the networks and the normalisers' statistics from the snapshot of another run,
    /// and nothing else. They must have the same shapes.
    pub fn init_from(&mut self, other: &Snapshot) -> Result<(), Fault> {
        let state = self.state.as_mut().expect(FAILED);
        let mut own = Snapshot::default();
        with_default_device(self.device, || {
            state.save_in(&mut own, "state");
            own.adopt(other)?;
            state.restore_from(&own, "state")
        })
    }

    /// Takes over the actor of `policy` and its statistics of observations, and copies the actor
    /// to any target. The policy may be another algorithm's, but must have the same layers. Its
    /// critics come too, if they are like this algorithm's.
    ///
    /// ```
    /// # use keyfold_rl::{*, array::Array, envs::*};
    /// let (factory, setup) = (EnvFactory::new(|| Ok(Pendulum::v1())), Setup::new(1000, 1));
    /// let source = Trainer::new(&factory, &setup, 0, &Td3Config::default())?.policy();
    /// let mut sac = Trainer::new(&factory, &setup, 1, &SacConfig::default())?;
    /// sac.init_from_policy(&source)?;
    /// assert_eq!(sac.policy().act(Array::ones([3])), source.act(Array::ones([3])));
    /// # Ok::<(), Fault>(())
    /// ```
    pub fn init_from_policy(&mut self, policy: &Policy) -> Result<(), Fault> {
        let own = self.policy();
        let given = with_default_device(Device::default(), || converted(policy, &own));
        // Advice on other layers would mislead if the algorithm takes no policy, not even its own.
        let given = given.or_else(|problem| {
            with_default_device(self.device, || {
                self.algorithm.adopt(&mut self.algorithm.init(Key::new(0))?, &own)
            })?;
            Err(problem)
        })?;
        let state = self.state.as_mut().expect(FAILED);
        with_default_device(self.device, || self.algorithm.adopt(state, &given))
    }

    /// The algorithm's [clock](Algorithm::steps): as a rule, the steps of all the environments.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The steps that the run ends at.
    pub fn planned_steps(&self) -> u64 {
        self.algorithm.planned_steps()
    }

    /// Whether the planned steps have been taken.
    pub fn is_finished(&self) -> bool {
        self.steps() >= self.planned_steps()
    }

    /// The algorithm's state.
    pub fn state(&self) -> &A::State {
        self.state.as_ref().expect(FAILED)
    }

    /// The policy as it is now, with its critic. Of a [team](Self::team) it is the first policy.
    pub fn policy(&self) -> Policy {
        let mut policy = with_default_device(self.device, || {
            self.algorithm.policy(self.state()).in_full_precision()
        });
        if self.envs.agents().is_none() {
            policy.interface = self.envs.interface().cloned();
        }
        policy
    }

    /// The policies as they are now, if there are several agents.
    pub fn team(&self) -> Option<Team> {
        with_default_device(self.device, || self.algorithm.team(self.state()))
    }

    /// The steps of the longest training episode that has ended.
    pub fn longest_episode(&self) -> u64 {
        self.record.longest
    }

    /// The latest value of each of the algorithm's metrics. The last 100 episodes give
    /// `rollout/ep_rew_mean`, `rollout/ep_len_mean`, and any `rollout/success_rate` and
    /// `rollout/ep_learner_rew_mean`.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let learning = self.record.learning.iter();
        let mut metrics: BTreeMap<String, f64> =
            learning.map(|(name, &bits)| (name.clone(), f32::from_bits(bits).into())).collect();
        if let Some(recent) = self.recent_episodes() {
            metrics.entry(RECENT_RETURN.into()).or_insert(recent.mean_return());
            metrics.insert("rollout/ep_len_mean".into(), recent.mean_length());
            if self.record.is_shaped {
                metrics.insert("rollout/ep_learner_rew_mean".into(), recent.mean_learner_return());
            }
            let rate = self.success_rate(&recent);
            metrics.extend(rate.map(|rate| ("rollout/success_rate".into(), rate)));
        }
        metrics
    }

    /// As [`Self::metrics`], with the environments' own metrics under `env/`. Those are means since
    /// they were last [taken](Self::take_metrics).
    pub fn all_metrics(&self) -> BTreeMap<String, f64> {
        let own = self.envs.metrics().into_iter();
        own.map(|(name, mean)| (format!("env/{name}"), mean)).chain(self.metrics()).collect()
    }

    /// As [`Self::all_metrics`], after which the environments' means start anew.
    pub fn take_metrics(&mut self) -> BTreeMap<String, f64> {
        let all = self.all_metrics();
        self.envs.take_metrics();
        all
    }

    /// Sentences for the user about anything that the environments have shown which may prevent
    /// learning.
    pub fn notes(&mut self) -> Vec<String> {
        let enough = STEPS_TO_JUDGE.min(self.planned_steps());
        self.envs.notes(enough)
    }

    /// What the latest [`Self::restore`] could not bring back, although the episodes continue.
    pub fn unrestored(&self) -> Vec<String> {
        self.envs.unrestored()
    }

    /// As [`Evaluation::success_rate`], but 0 if none of `played` succeeded in a task that reports
    /// only successes.
    pub fn success_rate(&self, played: &Evaluation) -> Option<f64> {
        played.success_rate().or(self.record.has_a_goal.then_some(0.0))
    }

    /// The mean return of the last 100 training episodes, once one has ended.
    pub fn recent_return(&self) -> Option<f64> {
        if let Some(&own) = self.record.learning.get(RECENT_RETURN) {
            return Some(f32::from_bits(own).into());
        }
        let recent = &self.record.recent;
        let sum: f64 = recent.iter().map(|episode| episode.total_reward).sum();
        (!recent.is_empty()).then(|| sum / recent.len() as f64)
    }

    fn recent_episodes(&self) -> Option<Evaluation> {
        (!self.record.recent.is_empty())
            .then(|| Evaluation::of(self.record.recent.iter().copied().collect()))
    }

    /// All learnt parameters, in a fixed order.
    pub fn parameters(&self) -> Vec<Array> {
        self.state().parameters()
    }

    /// The SHA-256 of the parameters' bytes, in hexadecimal.
    pub fn digest(&self) -> String {
        let mut hasher = Sha256::new();
        let parameters = self.parameters();
        read_back(&parameters);
        parameters.iter().for_each(|leaf| hasher.update(leaf.as_bytes()));
        format!("{:x}", hasher.finalize())
    }
}

const FAILED: &str = "the run has failed, so it has no state";

fn is_finite(leaf: &Array) -> bool {
    match leaf.dtype() {
        // Without a branch for each element, this vectorises.
        DType::F32 => {
            leaf.as_slice::<f32>().iter().fold(true, |all, value| all & value.is_finite())
        }
        _ => leaf.isfinite().all().item(),
    }
}

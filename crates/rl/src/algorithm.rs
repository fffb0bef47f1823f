use std::any::Any;

use keyfold_array::{Array, Call, Key};
use keyfold_envs::{VecEnv, VecEnvError};

use crate::agents::{Team, Teammate};
use crate::{
    CompiledSteps, Fault, Metrics, PendingStep, Policy, Saved, SettingError, Snapshot, Task,
    TracedIteration, TrainError,
};

/// A function from [`jit`](keyfold_array::jit), in a form that a struct can hold.
pub type Compiled<T, U> = Box<dyn Fn(T) -> U>;

/// Settings from which an algorithm can be built, such as [`PpoConfig`](crate::PpoConfig).
/// [`OnPolicy::new`](crate::on_policy::OnPolicy::new) has an example.
pub trait AlgorithmConfig {
    /// The algorithm that these settings build.
    type Algorithm: Algorithm;

    /// Checks the settings against each other and against `task`, and builds the algorithm. This
    /// should be quick, since every config is checked by building it.
    fn build(&self, task: &Task) -> Result<Self::Algorithm, SettingError>;

    /// The keys that have no effect, given the others and `task`. A new run refuses such a key
    /// unless it has its default.
    fn unused(&self, _task: &Task) -> Vec<Unused> {
        Vec::new()
    }

    /// Whether it builds an algorithm for a task with several [agents](Task::agents), as
    /// [`MultiAgentConfig`](crate::agents::MultiAgentConfig) does.
    fn takes_several_agents(&self) -> bool {
        false
    }
}

/// A key that has no effect, for [`AlgorithmConfig::unused`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unused {
    /// The key's name in the algorithm's section, or its full path if it is in another section.
    pub key: &'static str,
    /// The key whose value is the reason, named in the same way.
    pub because_of: &'static str,
}

impl Unused {
    /// If `are_unused`, marks each of `keys` as unused `because_of` another key's value.
    ///
    /// ```
    /// # use keyfold_rl::Unused;
    /// let noisy = false;
    /// assert_eq!(Unused::when(!noisy, "noisy", &["noise_scale"])[0].key, "noise_scale");
    /// ```
    pub fn when(are_unused: bool, because_of: &'static str, keys: &[&'static str]) -> Vec<Self> {
        keys.iter().filter(|_| are_unused).map(|key| Self { key, because_of }).collect()
    }
}

/// An iteration that failed, from [`Algorithm::step`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Aborted<S> {
    /// The reason for the failure.
    pub error: TrainError,
    /// If an environment was at fault: a consistent state, and the environment steps that it has
    /// seen.
    pub kept: Option<(S, u64)>,
}

impl<S> Aborted<S> {
    /// A failure with `error` that keeps a `state`, which has seen `steps`.
    pub fn keeping(error: impl Into<TrainError>, state: S, steps: u64) -> Box<Self> {
        Box::new(Self { error: error.into(), kept: Some((state, steps)) })
    }
}

impl<S> From<TrainError> for Box<Aborted<S>> {
    fn from(error: TrainError) -> Self {
        Box::new(Aborted { error, kept: None })
    }
}

impl<S> From<VecEnvError> for Box<Aborted<S>> {
    fn from(error: VecEnvError) -> Self {
        TrainError::from(error).into()
    }
}

/// The state and the metrics after an iteration, or what is left of it.
pub type Stepped<S> = Result<(S, Metrics), Box<Aborted<S>>>;

/// A way to learn: a first state, and a step from one state to the next.
///
/// The algorithm itself holds only settings and compiled functions, and everything that changes is
/// in the state. Most algorithms need not implement this trait, since
/// [`OnPolicy`](crate::on_policy::OnPolicy) and [`OffPolicy`](crate::off_policy::OffPolicy) do.
pub trait Algorithm {
    /// The parameters, the optimiser's memory, the key and whatever else changes. Any
    /// [`Tree`](keyfold_array::Tree) will do, with its parameters marked as
    /// [`Trained`](keyfold_array::tree::Trained).
    type State: Saved;

    /// The state before any learning.
    fn init(&self, key: Key) -> Result<Self::State, TrainError>;

    /// One iteration, which advances its [clock](Self::steps). If an environment fails it may
    /// [hand the state back](Aborted::keeping) to be saved; otherwise a run keeps its last checkpoint.
    fn step(&self, state: Self::State, envs: &mut VecEnv) -> Stepped<Self::State>;

    /// The run's clock, by which it logs, evaluates, saves and ends. An algorithm that does not act
    /// counts something other than the environments' steps.
    fn steps(&self, _state: &Self::State, envs: &VecEnv) -> u64 {
        envs.steps()
    }

    /// Whether it steps the environments. An offline algorithm does not.
    fn acts(&self) -> bool {
        true
    }

    /// Refuses settings with which a run would never make an update.
    fn check_updates(&self) -> Result<(), SettingError> {
        Ok(())
    }

    /// The steps that the algorithm takes before it first learns anything.
    fn untrained_steps(&self) -> u64 {
        0
    }

    /// Hears that every episode has been cut off after its latest step, as when a run resumes in
    /// environments that could not be saved.
    fn abandon_episodes(&self, _state: &mut Self::State) {}

    /// Where the clock stands when the run ends.
    fn planned_steps(&self) -> u64;

    /// The policy that the state has learnt. Of a [team](Self::team) it is the first policy.
    fn policy(&self, state: &Self::State) -> Policy;

    /// The policies that the state has learnt, if the algorithm trains several agents.
    fn team(&self, _state: &Self::State) -> Option<Team> {
        None
    }

    /// Gives `Some` if the algorithm can be one of several learners in a run.
    #[doc(hidden)]
    fn teammate(&self) -> Option<Teammate> {
        None
    }

    /// Changes a first state so that its policy acts as `policy`, which has the same layers.
    fn adopt(&self, _state: &mut Self::State, _policy: &Policy) -> Result<(), Fault> {
        Err("this algorithm cannot start from a policy; name a run's folder".into())
    }

    /// Gives `Some` if an iteration is one compiled function, which steps the task's
    /// [array environments](Task::arrays) and checks the parameters itself. Such an iteration can be
    /// stacked and exported. Its function alone computes on the run's device, and the state counts
    /// as the CPU's.
    fn compiled(&self) -> Option<&dyn CompiledSteps<Self::State>> {
        None
    }
}

/// An algorithm whose type is chosen at run time.
pub struct AnyAlgorithm(Box<dyn Algorithm<State = AnyState>>);

impl std::fmt::Debug for AnyAlgorithm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AnyAlgorithm").finish_non_exhaustive()
    }
}

/// The state of an [`AnyAlgorithm`].
pub struct AnyState(Box<dyn SavedAny>);

impl std::fmt::Debug for AnyState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AnyState").finish_non_exhaustive()
    }
}

trait SavedAny: Saved + Any {}

impl<S: Saved + Any> SavedAny for S {}

impl AnyAlgorithm {
    /// Hides the type of `algorithm`.
    pub fn new(algorithm: impl Algorithm + 'static) -> Self {
        Self(Box::new(Erased(algorithm)))
    }
}

impl AnyState {
    /// The state, if it is an `S`.
    pub fn downcast_ref<S: Any>(&self) -> Option<&S> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    fn into_own<S: Any>(self) -> S {
        *(self.0 as Box<dyn Any>).downcast().expect(FOREIGN)
    }

    fn own_mut<S: Any>(&mut self) -> &mut S {
        (&mut *self.0 as &mut dyn Any).downcast_mut().expect(FOREIGN)
    }
}

impl Saved for AnyState {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        self.0.save_in(snapshot, name);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        self.0.restore_from(snapshot, name)
    }

    fn parameters(&self) -> Vec<Array> {
        self.0.parameters()
    }
}

impl Algorithm for AnyAlgorithm {
    type State = AnyState;

    fn init(&self, key: Key) -> Result<AnyState, TrainError> {
        self.0.init(key)
    }

    fn step(&self, state: AnyState, envs: &mut VecEnv) -> Stepped<AnyState> {
        self.0.step(state, envs)
    }

    fn steps(&self, state: &AnyState, envs: &VecEnv) -> u64 {
        self.0.steps(state, envs)
    }

    fn acts(&self) -> bool {
        self.0.acts()
    }

    fn check_updates(&self) -> Result<(), SettingError> {
        self.0.check_updates()
    }

    fn untrained_steps(&self) -> u64 {
        self.0.untrained_steps()
    }

    fn abandon_episodes(&self, state: &mut AnyState) {
        self.0.abandon_episodes(state);
    }

    fn planned_steps(&self) -> u64 {
        self.0.planned_steps()
    }

    fn policy(&self, state: &AnyState) -> Policy {
        self.0.policy(state)
    }

    fn team(&self, state: &AnyState) -> Option<Team> {
        self.0.team(state)
    }

    fn teammate(&self) -> Option<Teammate> {
        self.0.teammate()
    }

    fn adopt(&self, state: &mut AnyState, policy: &Policy) -> Result<(), Fault> {
        self.0.adopt(state, policy)
    }

    fn compiled(&self) -> Option<&dyn CompiledSteps<AnyState>> {
        self.0.compiled()
    }
}

struct Erased<A>(A);

const FOREIGN: &str = "the state is another algorithm's";

impl<A: Algorithm + 'static> Algorithm for Erased<A> {
    type State = AnyState;

    fn init(&self, key: Key) -> Result<AnyState, TrainError> {
        Ok(AnyState(Box::new(self.0.init(key)?)))
    }

    fn step(&self, state: AnyState, envs: &mut VecEnv) -> Stepped<AnyState> {
        match self.0.step(state.into_own(), envs) {
            Ok((state, metrics)) => Ok((AnyState(Box::new(state)), metrics)),
            Err(aborted) => {
                let kept = aborted.kept.map(|(state, steps)| (AnyState(Box::new(state)), steps));
                Err(Box::new(Aborted { error: aborted.error, kept }))
            }
        }
    }

    fn acts(&self) -> bool {
        self.0.acts()
    }

    fn check_updates(&self) -> Result<(), SettingError> {
        self.0.check_updates()
    }

    fn untrained_steps(&self) -> u64 {
        self.0.untrained_steps()
    }

    fn abandon_episodes(&self, state: &mut AnyState) {
        self.0.abandon_episodes(state.own_mut());
    }

    fn planned_steps(&self) -> u64 {
        self.0.planned_steps()
    }

    fn policy(&self, state: &AnyState) -> Policy {
        self.0.policy(state.downcast_ref().expect(FOREIGN))
    }

    fn team(&self, state: &AnyState) -> Option<Team> {
        self.0.team(state.downcast_ref().expect(FOREIGN))
    }

    fn teammate(&self) -> Option<Teammate> {
        self.0.teammate()
    }

    fn adopt(&self, state: &mut AnyState, policy: &Policy) -> Result<(), Fault> {
        self.0.adopt(state.own_mut(), policy)
    }

    fn compiled(&self) -> Option<&dyn CompiledSteps<AnyState>> {
        self.0.compiled().map(|_| self as _)
    }

    fn steps(&self, state: &AnyState, envs: &VecEnv) -> u64 {
        self.0.steps(state.downcast_ref().expect(FOREIGN), envs)
    }
}

impl<A: Algorithm + 'static> CompiledSteps<AnyState> for Erased<A> {
    fn begin(&self, state: AnyState, steps: u64) -> (Call, PendingStep<AnyState>) {
        let compiled = self.0.compiled().expect("only a compiled algorithm hands this out");
        let (call, pending) = compiled.begin(state.into_own(), steps);
        (call, pending.map(|state, metrics| (AnyState(Box::new(state)), metrics)))
    }

    fn trace(&self, state: &AnyState, steps: u64) -> Option<TracedIteration> {
        self.0.compiled()?.trace(state.downcast_ref().expect(FOREIGN), steps)
    }
}

//! An off-policy agent makes the same updates whether the host's loop or a `scan` drives it.

use keyfold::array::tree::Trained;
use keyfold::envs::{ArrayEnv, ArrayEnvs, ArrayStep};
use keyfold::prelude::*;
use keyfold::rl::nn::{Network, NetworkConfig, Role, Torso};
use keyfold::rl::off_policy::{
    EpsilonGreedy, Learner, OffPolicy, OffPolicyConfig, Update, Updated,
};
use keyfold::rl::{
    Actor, Algorithm, AlgorithmConfig, DqnConfig, Metrics, Networks, Output, SacConfig, Schedule,
    SettingError, Setup, Task, Td3Config, Trainer,
};

use crate::finished;

/// Plays back seven recorded observations, whatever its key. It pays the action's size.
struct Playback(Space);

impl ArrayEnv for Playback {
    type State = Array;

    fn observation_space(&self) -> Space {
        Space::unbounded([2])
    }

    fn action_space(&self) -> Space {
        self.0.clone()
    }

    fn reset(&self, _: Key) -> Array {
        0.into()
    }

    fn step(&self, position: Array, action: &Array, _: Key) -> ArrayStep<Array> {
        ArrayStep::new(&position + 1, action.sum(), position.equal(5))
    }

    fn observe(&self, position: &Array) -> Observations {
        random::normal(Key::new(5), [7, 2]).get(position).into()
    }
}

/// Finished trainers of `config`: the first on the host, and the second compiled.
fn both<A: Algorithm>(
    actions: &Space,
    num_envs: usize,
    config: &impl AlgorithmConfig<Algorithm = A>,
) -> [Trainer<A>; 2] {
    let envs = ArrayEnvs::new(Playback(actions.clone())).unwrap();
    let mut setup = Setup::new(330, num_envs);
    setup.network = NetworkConfig::with_hidden([16]).into();
    let factories =
        [EnvFactory::of_arrays(envs.clone()), EnvFactory::new(move || Ok(envs.single()))];
    let [compiled, host] =
        factories.map(|it| finished(Trainer::new(&it, &setup, 3, config).unwrap()));
    assert!(compiled.is_compiled() && !host.is_compiled());
    [host, compiled]
}

/// A learner that only writes down what its driver does, and in which order.
#[derive(Clone, Copy)]
struct Witness {
    common: OffPolicyConfig,
    target_every: u64,
}

#[derive(Tree)]
struct Testimony {
    network: Trained<Network>,
    /// `u32[]`: a hash of every event so far.
    hash: Array,
    /// `i32[3]`: the updates, the delayed updates and the copies of the targets.
    counts: Array,
}

impl Testimony {
    fn add(&mut self, event: usize, detail: Array) {
        self.hash = &self.hash * 1_000_003u32 + detail + event as u32;
        self.counts = &self.counts + Array::arange(3).equal(event);
    }

    fn add_update(&mut self, event: usize, update: Update) {
        let step = (update.progress * 330).round().astype(DType::U32);
        self.add(event, random::bits(update.key, []) + step);
    }
}

impl Learner for Witness {
    type Agent = Testimony;
    type Exploration = EpsilonGreedy;

    fn init(&self, key: Key, task: &Task) -> (Testimony, EpsilonGreedy) {
        let network = Trained(task.network(key, Role::Actor, task.action_width()));
        let testimony = Testimony { network, hash: 0u32.into(), counts: Array::from([0, 0, 0]) };
        (testimony, EpsilonGreedy(Schedule::constant(0.5)))
    }

    fn networks(&self, agent: &Testimony, task: &Task) -> Networks {
        let actor = Actor::new(agent.network.0.clone(), Output::Scores, &task.action_space);
        Networks::new(Torso::default(), actor, [])
    }

    fn update(&self, mut agent: Testimony, update: Update) -> Updated<Testimony> {
        let errors = update.batch.rewards.clone();
        agent.add_update(0, update);
        Updated::new(agent, errors, Metrics::new())
    }

    fn delay(&self) -> Option<u64> {
        Some(3)
    }

    fn delayed_update(&self, mut agent: Testimony, update: Update) -> (Testimony, Metrics) {
        agent.add_update(1, update);
        (agent, Metrics::new())
    }

    fn target_every(&self) -> Option<u64> {
        Some(self.target_every)
    }

    fn sync_targets(&self, agent: &mut Testimony) {
        agent.add(2, 0u32.into());
    }
}

impl AlgorithmConfig for Witness {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        OffPolicy::new(&self.common, task, *self)
    }
}

#[test]
fn both_make_the_same_updates_and_target_copies_at_the_same_steps_with_the_same_keys() {
    for (num_envs, warmup_steps, train_every, target_every) in
        [(1, 0, 1, 11), (5, 52, 1, 57), (5, 58, 15, 62), (3, 50, 66, 70), (6, 10, 2, 13)]
    {
        let mut common = OffPolicyConfig::default();
        common.warmup_steps = warmup_steps;
        common.train_every = train_every;
        common.gradient_steps = 2;
        common.batch_size = 2;
        let [host, compiled] =
            both(&Space::Discrete(3), num_envs, &Witness { common, target_every });
        // The environments' scores show that they were given the same actions.
        assert_eq!(host.recent_return(), compiled.recent_return());
        assert_eq!(host.state().agent.hash, compiled.state().agent.hash, "{common:?}");

        let updates = 2 * (330 / train_every - warmup_steps / train_every);
        let expected = [updates, updates / 3, 330 / target_every].map(|count| count as i32);
        assert_eq!(compiled.state().agent.counts, Array::from(expected));
        assert_eq!([host.state().updates, compiled.state().updates], [updates; 2]);
    }
}

/// The two buffers draw their rows by different rules, so here each holds only the latest step.
#[test]
fn from_the_same_batches_both_learn_the_same_parameters() {
    fn check<A: Algorithm>(actions: &Space, config: &impl AlgorithmConfig<Algorithm = A>) {
        let [host, compiled] = both(actions, 1, config);
        assert_eq!(host.digest(), compiled.digest());
    }
    let mut common = OffPolicyConfig::default();
    common.buffer_size = 1;
    common.batch_size = 4;
    common.warmup_steps = 31;
    common.train_every = 4;
    common.gradient_steps = 3;

    let mut dqn = DqnConfig::default();
    dqn.common = common;
    dqn.target_every = 10;
    check(&Space::Discrete(3), &dqn);
    let mut sac = SacConfig::default();
    sac.common = common;
    check(&Space::bounded([-2.0], [2.0]), &sac);
    let mut td3 = Td3Config::default();
    td3.common = common;
    check(&Space::bounded([-2.0], [2.0]), &td3);
}

use keyfold_envs::games::{InARow, Spread, SpreadOptions};
use keyfold_envs::goals::{BitFlip, PointGoal};
use keyfold_envs::minatar::{Asterix, Breakout, Freeway, Game, MinAtar, Seaquest, SpaceInvaders};
use keyfold_envs::tabular::{
    CliffWalking, CliffWalkingOptions, FrozenLake, FrozenLakeMap, FrozenLakeOptions, Tabular, Taxi,
};
use keyfold_envs::{
    Acrobot, ArrayEnv, CartPole, Env, EnvError, Hide, MountainCar, MountainCarContinuous, Pendulum,
    arrays,
};
use keyfold_rl::nn::{Architecture, NetworkConfig};
use keyfold_rl::{
    A2cConfig, AlgorithmConfig, BcConfig, CrossqConfig, DqnConfig, IqlConfig, PpoConfig, PqnConfig,
    ReinforceConfig, SacConfig, Td3Config, TqcConfig, XqcConfig,
};
use schemars::JsonSchema;

use super::presets::PRESETS;
use super::{EnvEntry, Options, Part, Registry, schema_of, to_mapping};

impl Registry {
    /// A registry of everything that is built in.
    pub fn new() -> Self {
        let mut standard =
            Part::new(super::STANDARD, &NetworkConfig::default(), Architecture::from);
        standard.schema = Some(schema_of::<NetworkConfig>);
        let presets = PRESETS.iter().map(|&(name, yaml)| (name.into(), yaml.into())).collect();
        Self {
            envs: envs(),
            families: Vec::new(),
            networks: vec![standard],
            algorithms: Vec::new(),
            presets,
            python: None,
        }
        .described::<ReinforceConfig>("reinforce")
        .described::<A2cConfig>("a2c")
        .described::<PpoConfig>("ppo")
        .described::<DqnConfig>("dqn")
        .described::<PqnConfig>("pqn")
        .described::<SacConfig>("sac")
        .described::<Td3Config>("td3")
        .described::<TqcConfig>("tqc")
        .described::<CrossqConfig>("crossq")
        .described::<XqcConfig>("xqc")
        .described::<BcConfig>("bc")
        .described::<IqlConfig>("iql")
    }

    /// Whether the algorithm of this name is the built-in one, and not a program's replacement.
    pub(crate) fn has_built_in_algorithm(&self, name: &str) -> bool {
        self.algorithms.iter().any(|it| it.name == name && it.is_built_in())
    }

    fn described<C: Options + AlgorithmConfig + JsonSchema>(self, name: &str) -> Self {
        let mut registry = self.algorithm::<C>(name);
        registry.algorithms.last_mut().expect("it was just added").schema = Some(schema_of::<C>);
        registry
    }
}

fn entry<O: Options + JsonSchema, E: Env + 'static>(
    id: &str,
    make: fn(&O) -> Result<E, EnvError>,
) -> EnvEntry {
    let mut entry = EnvEntry::new(id, make);
    entry.part.schema = Some(schema_of::<O>);
    entry
}

fn lake(id: &str, map: FrozenLakeMap) -> EnvEntry {
    let mut lake = entry(id, |options| Ok(Tabular::new(FrozenLake::new(options)?)));
    lake.part.defaults = to_mapping(&FrozenLakeOptions::on(map));
    lake.with_max_episode_steps(map.time_limit())
}

fn cliff(id: &str, is_slippery: bool) -> EnvEntry {
    let mut cliff =
        entry(id, |options: &CliffWalkingOptions| Ok(Tabular::new(CliffWalking::new(options))));
    cliff.part.defaults["is_slippery"] = is_slippery.into();
    cliff
}

/// Version 0 has all six actions, and version 1 the minimal set.
fn minatar<G: Game + 'static>(name: &str) -> [EnvEntry; 2] {
    [0, 1].map(|version| {
        let mut game = entry(&format!("MinAtar/{name}-v{version}"), MinAtar::<G>::new);
        game.part.defaults["use_minimal_action_set"] = (version == 1).into();
        game
    })
}

fn games() -> [EnvEntry; 3] {
    let mut spread = EnvEntry::of_agents("Spread-v0", Spread::new);
    spread.part.schema = Some(schema_of::<SpreadOptions>);
    [
        spread.with_max_episode_steps(Spread::TIME_LIMIT),
        EnvEntry::of_agents("TicTacToe-v0", |()| Ok(InARow::tic_tac_toe())),
        EnvEntry::of_agents("ConnectFour-v0", |()| Ok(InARow::connect_four())),
    ]
}

fn envs() -> Vec<EnvEntry> {
    let mut envs = vec![
        entry("CartPole-v1", |options| Ok(CartPole::new(options)))
            .with_max_episode_steps(CartPole::TIME_LIMIT)
            .with_reward_threshold(CartPole::REWARD_THRESHOLD),
        EnvEntry::new("Acrobot-v1", |()| Ok(Acrobot::default()))
            .with_max_episode_steps(Acrobot::TIME_LIMIT)
            .with_reward_threshold(Acrobot::REWARD_THRESHOLD),
        entry("MountainCar-v0", |options| Ok(MountainCar::new(options)))
            .with_max_episode_steps(MountainCar::TIME_LIMIT)
            .with_reward_threshold(MountainCar::REWARD_THRESHOLD),
        entry("MountainCarContinuous-v0", |options| Ok(MountainCarContinuous::new(options)))
            .with_max_episode_steps(MountainCarContinuous::TIME_LIMIT)
            .with_reward_threshold(MountainCarContinuous::REWARD_THRESHOLD),
        entry("Pendulum-v1", |options| Ok(Pendulum::new(options)))
            .with_max_episode_steps(Pendulum::TIME_LIMIT),
        entry("CartPoleNoVel-v1", |options| {
            Ok(Hide::new(CartPole::new(options), &CartPole::VELOCITIES))
        })
        .with_max_episode_steps(CartPole::TIME_LIMIT)
        .with_reward_threshold(CartPole::REWARD_THRESHOLD),
        entry("PendulumNoVel-v1", |options| {
            Ok(Hide::new(Pendulum::new(options), &Pendulum::VELOCITIES))
        })
        .with_max_episode_steps(Pendulum::TIME_LIMIT),
        lake("FrozenLake-v1", FrozenLakeMap::Small).with_reward_threshold(0.7),
        lake("FrozenLake8x8-v1", FrozenLakeMap::Large).with_reward_threshold(0.85),
        cliff("CliffWalking-v1", false),
        cliff("CliffWalkingSlippery-v1", true),
        EnvEntry::new("Taxi-v4", |()| Ok(Tabular::new(Taxi::default())))
            .with_max_episode_steps(Taxi::TIME_LIMIT)
            .with_reward_threshold(Taxi::REWARD_THRESHOLD),
        entry("BitFlip-v0", BitFlip::new).with_max_episode_steps(BitFlip::TIME_LIMIT),
        entry("PointGoal-v0", PointGoal::new).with_max_episode_steps(PointGoal::TIME_LIMIT),
    ];
    envs.extend(games());
    envs.extend(minatar::<Asterix>("Asterix"));
    envs.extend(minatar::<Breakout>("Breakout"));
    envs.extend(minatar::<Freeway>("Freeway"));
    envs.extend(minatar::<Seaquest>("Seaquest"));
    envs.extend(minatar::<SpaceInvaders>("SpaceInvaders"));
    for entry in array_envs() {
        let twin = envs.iter().find(|twin| entry.id().strip_prefix("array:") == Some(twin.id()));
        envs.push(entry.like(twin.expect("each has a twin")));
    }
    envs
}

fn array_entry<O: Options + Clone, E: ArrayEnv>(id: &str, make: fn(O) -> E) -> EnvEntry {
    EnvEntry::of_arrays(id, move |options: &O| Ok(make(options.clone())))
}

fn array_envs() -> [EnvEntry; 7] {
    [
        array_entry("array:CartPole-v1", arrays::CartPole),
        array_entry("array:Acrobot-v1", |()| arrays::Acrobot),
        array_entry("array:MountainCar-v0", arrays::MountainCar),
        array_entry("array:MountainCarContinuous-v0", arrays::MountainCarContinuous),
        array_entry("array:Pendulum-v1", arrays::Pendulum),
        EnvEntry::of_arrays("array:MinAtar/Breakout-v0", arrays::Breakout::new),
        EnvEntry::of_arrays("array:MinAtar/Breakout-v1", arrays::Breakout::new),
    ]
}

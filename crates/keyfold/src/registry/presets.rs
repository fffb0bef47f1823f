macro_rules! presets {
    ($($name:ident)*) => {
        &[$((stringify!($name), include_str!(concat!("../../../../configs/", stringify!($name), ".yaml")))),*]
    };
}

/// The names and contents of the files in `configs`.
pub(super) const PRESETS: &[(&str, &str)] = presets! {
    reinforce_cartpole
    a2c_acrobot a2c_cartpole
    ppo_acrobot ppo_cartpole ppo_mountain_car ppo_mountain_car_continuous ppo_pendulum
    ppo_cartpole_no_velocity ppo_pendulum_no_velocity
    pqn_cartpole_no_velocity dqn_cartpole_no_velocity sac_pendulum_no_velocity
    pqn_asterix pqn_breakout pqn_freeway pqn_seaquest pqn_space_invaders
    dqn_acrobot dqn_cartpole dqn_cliff_walking dqn_frozen_lake dqn_frozen_lake_8x8 dqn_mountain_car dqn_taxi
    dqn_bit_flip sac_point_goal
    fast_atari
    sac_mountain_car_continuous sac_pendulum
    td3_mountain_car_continuous td3_pendulum
    ppo_ant ppo_half_cheetah ppo_hopper ppo_walker2d
    crossq_half_cheetah crossq_hopper crossq_walker2d
    xqc_mujoco
    ppo_spread ppo_tic_tac_toe ppo_connect_four
};

//! Tasks that pay -1 for each step at which a goal is not met. Random actions almost never meet
//! a goal, so these tasks need hindsight replay.

mod bit_flip;
mod point_goal;

pub use self::bit_flip::{BitFlip, BitFlipOptions};
pub use self::point_goal::{PointGoal, PointGoalOptions};
use crate::frame::ink;
use crate::{EnvError, Frame, GoalRule, Space};

/// The achieved and the desired goal.
type Goals = (Vec<f32>, Vec<f32>);

/// Goals of `len` values from `low` to 1.
fn space(len: usize, low: f32) -> Space {
    let goal = Space::bounded(vec![low; len], vec![1.0; len]);
    Space::dict([(GoalRule::ACHIEVED, goal.clone()), (GoalRule::DESIRED, goal)])
}

fn check_len(key: &str, len: usize) -> Result<usize, EnvError> {
    let refusal = || format!("`{key}` is {len}, but must be from 1 to 64").into();
    (1..=64).contains(&len).then_some(len).ok_or_else(refusal)
}

fn save((achieved, desired): &Goals) -> Vec<u8> {
    bytemuck::cast_slice(&[&achieved[..], desired].concat()).to_vec()
}

fn restore((achieved, desired): &mut Goals, saved: &[u8]) -> Result<(), EnvError> {
    let size = size_of_val(&achieved[..]);
    ensure!(saved.len() == 2 * size, "the saved state has {} bytes, not {}", saved.len(), 2 * size);
    bytemuck::cast_slice_mut(achieved).copy_from_slice(&saved[..size]);
    bytemuck::cast_slice_mut(desired).copy_from_slice(&saved[size..]);
    Ok(())
}

/// A slider for each value, with a ring at its goal.
fn render((achieved, desired): &Goals, low: f32) -> Frame {
    let frame = Frame::new(20 * (achieved.len() as u16 + 1), 140).lasting(0.2);
    (1..).zip(achieved.iter().zip(desired)).fold(frame, |frame, (at, (&achieved, &desired))| {
        let point = |value: f32| {
            [20.0 * f64::from(at), f64::from(120.0 - 100.0 * (value - low) / (1.0 - low))]
        };
        (frame.line(point(low), point(1.0), 2.0, ink::DARK))
            .circle(point(desired), 8.0, ink::DARK)
            .circle(point(achieved), 5.0, ink::RED)
    })
}

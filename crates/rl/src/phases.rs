//! Where the time of training goes.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Environment,
    Acting,
    Learning,
}

thread_local! {
    /// The time of each phase so far, while they are being timed.
    static TOTALS: Cell<Option<[Duration; 3]>> = const { Cell::new(None) };
}

impl Phase {
    #[inline(always)]
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        let start = TOTALS.get().map(|_| Instant::now());
        let result = body();
        if let Some(start) = start
            && let Some(mut totals) = TOTALS.get()
        {
            totals[self as usize] += start.elapsed();
            TOTALS.set(Some(totals));
        }
        result
    }
}

/// The time that the drivers spent on each part of training. It prints as a table.
///
/// ```
/// # use keyfold_rl::{Phases, array::prelude::*, collect, envs::*};
/// let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 1, Key::new(0))?;
/// let (_, phases) = Phases::time(|| collect(&mut envs, 100, |_, _| (Array::from([0]), ())));
/// assert!(!phases.environment.is_zero() && phases.learning.is_zero());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Phases {
    /// Stepping and resetting the environments.
    pub environment: Duration,
    /// Choosing actions.
    pub acting: Duration,
    /// Updates, and sampling their batches. For a [`TrainerStack`](crate::TrainerStack), this is all
    /// of its compiled iterations.
    pub learning: Duration,
    /// All else, such as storing steps and normalising them.
    pub rest: Duration,
}

impl Phases {
    /// Runs `body`, and times the training that it does on this thread.
    pub fn time<R>(body: impl FnOnce() -> R) -> (R, Self) {
        let outer = TOTALS.replace(Some(Default::default()));
        let start = Instant::now();
        let result = body();
        let total = start.elapsed();
        let [environment, acting, learning] = TOTALS.replace(outer).expect("it was set above");
        let rest = total.saturating_sub(environment + acting + learning);
        (result, Self { environment, acting, learning, rest })
    }
}

impl fmt::Display for Phases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = [self.environment, self.acting, self.learning, self.rest];
        let total: Duration = times.iter().sum();
        let [environment, acting, learning, rest] =
            times.map(|it| 100.0 * it.div_duration_f64(total));
        writeln!(
            f,
            "{environment:5.1}%  environment\n{acting:5.1}%  acting\n{learning:5.1}%  learning"
        )?;
        write!(f, "{rest:5.1}%  the rest, of {total:.3?} in all")
    }
}

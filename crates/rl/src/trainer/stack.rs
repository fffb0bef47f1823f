//! Many trainers whose iterations are one `vmap`.

use keyfold_array::Stacker;

use super::Trainer;
use crate::phases::Phase;
use crate::{Algorithm, AnyAlgorithm, TrainError};

/// Trainers that take their iterations together. [Compiled](Trainer::is_compiled) iterations that
/// differ only in numbers, such as a seed or a learning rate, are one `vmap`. On a CPU each trainer
/// gets the bits that it gets alone.
///
/// ```
/// # use keyfold_rl::{*, envs::*};
/// let factory = EnvFactory::of_arrays(ArrayEnvs::new(arrays::CartPole::default())?);
/// let trainer = |seed| Trainer::new(&factory, &Setup::new(200, 4), seed, &A2cConfig::default());
/// let mut stack = TrainerStack::new((0..3).map(trainer).collect::<Result<_, _>>()?);
/// while !stack.is_finished() {
///     for (seed, error) in stack.step() {
///         eprintln!("seed {seed} has failed: {error}");
///     }
/// }
/// assert_eq!(stack.trainers()[2].steps(), 200);
/// # Ok::<(), Fault>(())
/// ```
#[derive(Debug)]
pub struct TrainerStack<A: Algorithm = AnyAlgorithm> {
    trainers: Vec<Trainer<A>>,
    has_failed: Vec<bool>,
    stacker: Stacker,
}

impl<A: Algorithm> TrainerStack<A> {
    /// A stack of `trainers`, which may be at any steps.
    pub fn new(trainers: Vec<Trainer<A>>) -> Self {
        Self { has_failed: vec![false; trainers.len()], trainers, stacker: Stacker::default() }
    }

    /// Takes an iteration of each trainer that has neither finished nor failed. Gives the positions
    /// and errors of the trainers that fail in it, which the stack then leaves out.
    ///
    /// # Panics
    /// If the stack does not fit in its device's memory.
    pub fn step(&mut self) -> Vec<(usize, TrainError)> {
        let mut calls = Vec::new();
        let mut errors = Vec::new();
        for at in Vec::from_iter(self.active()) {
            match self.trainers[at].begin_step() {
                Ok(call) => calls.extend(call.map(|call| (at, call))),
                Err(error) => errors.push((at, error)),
            }
        }
        for (at, answer) in Phase::Learning.run(|| self.stacker.run(calls)) {
            let result = answer.result.unwrap_or_else(|message| panic!("{message}"));
            errors.extend(self.trainers[at].finish_step(&result).err().map(|error| (at, error)));
        }
        errors.iter().for_each(|&(at, _)| self.has_failed[at] = true);
        errors
    }

    /// Whether every trainer has finished or failed.
    pub fn is_finished(&self) -> bool {
        self.active().next().is_none()
    }

    /// The trainers, in their order.
    pub fn trainers(&self) -> &[Trainer<A>] {
        &self.trainers
    }

    /// The trainers, to evaluate or save them between iterations.
    pub fn trainers_mut(&mut self) -> &mut [Trainer<A>] {
        &mut self.trainers
    }

    fn active(&self) -> impl Iterator<Item = usize> {
        (0..self.trainers.len())
            .filter(|&at| !self.has_failed[at] && !self.trainers[at].is_finished())
    }
}

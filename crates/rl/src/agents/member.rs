//! One policy's learner within a run of several agents, whatever the type of its parameters.

use std::rc::Rc;

use keyfold_array::{Array, Key, Tree};

use crate::normalize::Normalizer;
use crate::on_policy::{Collected, Collector, Driver, State};
use crate::{Fault, Metrics, Policy, Saved, Snapshot};

/// An on-policy algorithm that can be one of several learners in a run.
pub struct Teammate(Box<dyn Fn(Key) -> Box<dyn Member>>);

impl std::fmt::Debug for Teammate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Teammate")
    }
}

impl Teammate {
    pub(crate) fn new<P: Tree + 'static>(driver: Rc<Driver<P>>) -> Self {
        Self(Box::new(move |key| {
            Box::new(Learning { state: driver.init(key), driver: driver.clone() })
        }))
    }

    pub(super) fn init(&self, key: Key) -> Box<dyn Member> {
        (self.0)(key)
    }
}

/// An on-policy algorithm with its state.
pub(super) trait Member: Saved {
    fn collector(&self) -> &Collector;

    fn policy(&self) -> Policy;

    fn normalizer(&mut self) -> &mut Normalizer;

    fn learn(self: Box<Self>, collected: Collected, progress: f64) -> (Box<dyn Member>, Metrics);

    fn adopt(&mut self, policy: &Policy) -> Result<(), Fault>;
}

struct Learning<P> {
    driver: Rc<Driver<P>>,
    state: State<P>,
}

impl<P: Tree + 'static> Member for Learning<P> {
    fn collector(&self) -> &Collector {
        &self.driver.collector
    }

    fn policy(&self) -> Policy {
        Policy { interface: self.driver.task.interface.clone(), ..self.driver.policy(&self.state) }
    }

    fn normalizer(&mut self) -> &mut Normalizer {
        &mut self.state.normalizer
    }

    fn learn(self: Box<Self>, collected: Collected, progress: f64) -> (Box<dyn Member>, Metrics) {
        let Self { driver, state } = *self;
        let learning_rate = driver.config.learning_rate.at(progress);
        let (state, metrics) =
            driver.learn(state, collected, progress.into(), learning_rate.into());
        let metrics = driver.collector.add_metrics(progress, metrics);
        (Box::new(Self { driver, state }), metrics)
    }

    fn adopt(&mut self, policy: &Policy) -> Result<(), Fault> {
        self.driver.adopt(&mut self.state, policy)
    }
}

impl<P: Tree> Saved for Learning<P> {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        self.state.save_in(snapshot, name);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        self.state.restore_from(snapshot, name)
    }

    fn parameters(&self) -> Vec<Array> {
        self.state.parameters()
    }
}

//! What a process asks of a worker. Each request gets one [`Reply`].

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes the worker's environments. The reply is `()`.
    Make {
        /// A pickled `Parcel` of `keyfold/_workers.py`.
        #[serde(with = "serde_bytes")]
        parcel: Vec<u8>,
        settings: String,
        count: usize,
    },
    /// The reply is a [`Start`](crate::python_envs::Start).
    Reset { env: usize, seed: u32 },
    /// The reply is a [`Stepped`](crate::python_envs::Stepped) for each environment.
    Step(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Calls a method of the Python batch. The arguments and the reply are pickled.
    Call { method: String, arguments: serde_bytes::ByteBuf },
}

pub type Reply<T> = Result<T, Failure>;

/// An exception in a worker.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    /// The worker's own index of the environment that failed.
    pub env: usize,
    /// The pickled exception, and its traceback.
    pub pickled: serde_bytes::ByteBuf,
    pub traceback: String,
}

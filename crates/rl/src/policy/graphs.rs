//! The graph of a custom network in a policy's file, with which the file opens without the code.

use keyfold_array::{Array, TracedFunction};

use crate::nn::{Description, GraphBody, Torso};
use crate::{Fault, Snapshot};

/// Stores the graph of the network `name`, whose `torso` takes vectors of `inputs`, if the torso is
/// custom. A final GRU is no part of the graph.
pub(super) fn save_graph(snapshot: &mut Snapshot, name: &str, torso: &Torso, inputs: usize) {
    if let Description::Custom(_) = *torso.description
        // A Rust body whose graph cannot be stored still opens in its own program.
        && let Ok(body) = GraphBody::of_torso(&torso.before_final_gru().0, inputs)
    {
        let (parameters, graph) = body.stored();
        snapshot.put_data(&format!("{name}.graph_parameters"), &parameters);
        snapshot.put_bytes(&format!("{name}.graph"), graph.to_vec());
    }
}

/// The body of the network `name` with parameters of zeros, if the file has its graph.
pub(super) fn load_graph(snapshot: &Snapshot, name: &str) -> Result<Option<GraphBody>, Fault> {
    let Ok(graph) = snapshot.bytes(&format!("{name}.graph")) else { return Ok(None) };
    let function = TracedFunction::from_bytes(graph)
        .map_err(|error| format!("the graph of its `{name}` cannot be used: {error}"))?;
    let names: Vec<String> = snapshot.data(&format!("{name}.graph_parameters"))?;
    let arguments = function.arguments();
    let sizes =
        arguments.iter().take(names.len()).map(|(_, shape)| shape.iter().product::<usize>());
    if sizes.sum::<usize>() > snapshot.elements() {
        return Err(format!("the graph of its `{name}` takes more parameters than it has").into());
    }
    let zeros = arguments.into_iter().map(|(dtype, shape)| Array::zeros_as(shape, dtype));
    GraphBody::new(names.into_iter().zip(zeros).collect(), function.clone()).map(Some)
}

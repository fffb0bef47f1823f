//! Decides which operations share a kernel call, and the order of the calls.

use std::collections::HashMap;

use keyfold_kernels::Keep;

use crate::graph::{Graph, Var};
use crate::primitives::Primitive;
use crate::types::Shape;

/// The nodes of a graph in groups that each become one call.
pub(crate) struct Schedule {
    /// The groups in running order. A group is a chain of elementwise nodes of one shape, or one
    /// other node.
    pub groups: Vec<Vec<usize>>,
    /// For each variable, the variable that it equals except for axes of length 1. The reshapes
    /// between the two are in no group, so a chain runs across them.
    pub origins: Vec<Var>,
}

/// `shape` without its axes of length 1.
pub(crate) fn squeezed(shape: &[usize]) -> Shape {
    shape.iter().copied().filter(|&len| len != 1).collect()
}

pub(crate) fn schedule(graph: &Graph) -> Schedule {
    let shape = |var: Var| squeezed(&graph.types[var].shape);
    let mut origins: Vec<Var> = (0..graph.types.len()).collect();
    let mut nodes = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        match node.primitive {
            Primitive::Reshape(_) if shape(node.inputs[0]) == shape(node.outputs.start) => {
                origins[node.outputs.start] = origins[node.inputs[0]];
            }
            _ => nodes.push(index),
        }
    }

    let producers = graph.producers();
    let mut needs = vec![Vec::new(); graph.nodes.len()];
    let mut last_effect = None;
    for &index in &nodes {
        needs[index]
            .extend(graph.nodes[index].inputs.iter().filter_map(|&var| producers[origins[var]]));
        if graph.nodes[index].primitive.has_effect() {
            needs[index].extend(last_effect.replace(index));
        }
    }
    let can_chain = |source: usize, reader: usize| {
        let [source, reader] = [source, reader].map(|index| &graph.nodes[index]);
        [source, reader].iter().all(|node| matches!(node.primitive, Primitive::Elementwise(_)))
            && shape(source.outputs.start) == shape(reader.outputs.start)
    };
    let mut groups = chains(&nodes, &needs, can_chain);
    join_siblings(graph, &mut groups, &needs, can_chain);
    Schedule { groups: in_running_order(groups, &needs), origins }
}

/// For each variable, whether anything outside its own group reads it.
pub(crate) fn keeps(graph: &Graph, schedule: &Schedule) -> Vec<Keep> {
    let producers = graph.producers();
    let mut keeps = vec![Keep::No; graph.types.len()];
    for group in &schedule.groups {
        for &var in group.iter().flat_map(|&node| &graph.nodes[node].inputs) {
            let origin = schedule.origins[var];
            if producers[origin].is_some_and(|node| group.binary_search(&node).is_err()) {
                keeps[origin] = Keep::Yes;
            }
        }
    }
    graph.outputs.iter().for_each(|&var| keeps[schedule.origins[var]] = Keep::RowMajor);
    keeps
}

/// Groups the nodes, in the order of each group's last node.
///
/// A node's depth is the length of the longest series of calls that must follow its call. Only
/// nodes of one depth are chained, so no path can leave a chain and come back to it, and each node
/// joins its earliest reader.
fn chains(
    nodes: &[usize],
    needs: &[Vec<usize>],
    can_chain: impl Fn(usize, usize) -> bool,
) -> Vec<Vec<usize>> {
    let mut depths = vec![0; needs.len()];
    for &reader in nodes.iter().rev() {
        for &source in &needs[reader] {
            depths[source] =
                depths[source].max(depths[reader] + usize::from(!can_chain(source, reader)));
        }
    }
    // This is a union-find in which each group's leader is its last node.
    let mut leaders: Vec<usize> = (0..needs.len()).collect();
    for &reader in nodes {
        for &source in needs[reader].iter().filter(|&&source| depths[source] == depths[reader]) {
            let mut member = source;
            while member != reader {
                let next = std::mem::replace(&mut leaders[member], reader);
                member = if next == member { reader } else { next };
            }
        }
    }
    for &node in nodes.iter().rev() {
        leaders[node] = leaders[leaders[node]];
    }
    let mut groups = vec![Vec::new(); needs.len()];
    nodes.iter().for_each(|&node| groups[leaders[node]].push(node));
    groups.retain(|group| !group.is_empty());
    groups
}

/// Moves each chain that no node reads into the only chain that it reads. For example, a target
/// network's update joins the optimiser's. A chain stays where it is if a later node reads an input
/// that the chain could then overwrite.
fn join_siblings(
    graph: &Graph,
    groups: &mut Vec<Vec<usize>>,
    needs: &[Vec<usize>],
    can_chain: impl Fn(usize, usize) -> bool,
) {
    let group_of = group_of_each(groups, needs.len());
    let mut is_read = vec![false; needs.len()];
    // For each input, the last two groups that read it.
    let mut last_readers: HashMap<Var, [usize; 2]> =
        graph.inputs.iter().map(|&var| (var, [0; 2])).collect();
    for (group, &node) in
        groups.iter().enumerate().flat_map(|(at, nodes)| nodes.iter().map(move |it| (at, it)))
    {
        needs[node].iter().for_each(|&source| is_read[source] |= group_of[source] != group);
        for var in &graph.nodes[node].inputs {
            if let Some(readers) = last_readers.get_mut(var).filter(|readers| readers[1] != group) {
                *readers = [readers[1], group];
            }
        }
    }
    for group in 0..groups.len() {
        let is_constant =
            |source: usize| matches!(graph.nodes[source].primitive, Primitive::Constant(_));
        let mut sources = groups[group]
            .iter()
            .flat_map(|&node| needs[node].iter().map(move |&it| (it, node)))
            .filter(|&(source, _)| group_of[source] != group && !is_constant(source));
        let Some(host) = sources.clone().next().map(|(source, _)| group_of[source]) else {
            continue;
        };
        let mut inputs = groups[group].iter().flat_map(|&node| &graph.nodes[node].inputs);
        if sources.all(|(source, node)| group_of[source] == host && can_chain(source, node))
            && groups[group].iter().all(|&node| !is_read[node])
            && inputs
                .all(|var| last_readers.get(var).is_none_or(|it| it[1] == group && it[0] <= host))
        {
            let moved = std::mem::take(&mut groups[group]);
            groups[host].extend(moved);
            groups[host].sort_unstable();
        }
    }
    groups.retain(|group| !group.is_empty());
}

/// For each of `count` nodes, the index of its group.
fn group_of_each(groups: &[Vec<usize>], count: usize) -> Vec<usize> {
    let mut group_of = vec![0; count];
    for (group, nodes) in groups.iter().enumerate() {
        nodes.iter().for_each(|&node| group_of[node] = group);
    }
    group_of
}

/// Keeps the groups in their order, except that a group moves forward if an earlier group reads it.
fn in_running_order(mut groups: Vec<Vec<usize>>, needs: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let group_of = group_of_each(&groups, needs.len());
    let mut ordered = Vec::new();
    let mut pending: Vec<usize> = (0..groups.len()).rev().collect();
    while let Some(&group) = pending.last() {
        let sources =
            groups[group].iter().flat_map(|&node| &needs[node]).map(|&node| group_of[node]);
        let waiting = pending.len();
        pending.extend(sources.filter(|&source| source != group && !groups[source].is_empty()));
        if pending.len() == waiting {
            pending.pop();
            ordered
                .extend(Some(std::mem::take(&mut groups[group])).filter(|nodes| !nodes.is_empty()));
        }
    }
    ordered
}

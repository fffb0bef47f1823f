//! A graph as text and as Graphviz.

use std::fmt::{self, Write};

use super::{Graph, Node, Var};

impl Graph {
    /// The graph in Graphviz's language, for `dot -Tsvg`. A loop's or branch's body is a cluster.
    ///
    /// ```
    /// # use keyfold_array::{make_graph, prelude::*};
    /// let graph = make_graph(|x: Array| x.sin() * 2.0)(Array::ones([3]));
    /// assert!(graph.to_dot().starts_with("digraph {"));
    /// ```
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph {\n  node [shape=box];\n");
        self.write_dot(&mut dot, "g").expect("a string takes any text");
        dot + "}\n"
    }

    fn declare(&self, vars: impl IntoIterator<Item = Var>) -> String {
        let declared = vars.into_iter().map(|var| format!("v{var}: {}", self.types[var]));
        declared.collect::<Vec<_>>().join(", ")
    }

    fn write_text(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        let names =
            |vars: &[Var]| vars.iter().map(|var| format!("v{var}")).collect::<Vec<_>>().join(", ");
        let margin = " ".repeat(indent);
        writeln!(f, "{margin}|{}| {{", self.declare(self.inputs.iter().copied()))?;
        for node in &self.nodes {
            let equals = if node.outputs.is_empty() { "" } else { " = " };
            let results = self.declare(node.outputs.clone());
            let operands = names(&node.inputs);
            writeln!(f, "{margin}  {results}{equals}{}({operands})", label(node))?;
            node.primitive.graphs().iter().try_for_each(|inner| inner.write_text(f, indent + 4))?;
        }
        writeln!(f, "{margin}  return {}\n{margin}}}", names(&self.outputs))
    }

    fn write_dot(&self, dot: &mut String, scope: &str) -> fmt::Result {
        let producers = self.producers();
        let source = |var: Var| match producers[var] {
            Some(index) => format!("{scope}_n{index}"),
            None => format!("{scope}_v{var}"),
        };
        let edge = |dot: &mut String, var: Var, target: &str| {
            writeln!(dot, "  {} -> {target} [label=\"{}\"];", source(var), self.types[var])
        };
        for (index, &var) in self.inputs.iter().enumerate() {
            writeln!(dot, "  {} [label=\"input {index}\", shape=ellipse];", source(var))?;
        }
        for (index, node) in self.nodes.iter().enumerate() {
            let name = format!("{scope}_n{index}");
            let text = label(node).replace('\\', "\\\\").replace('"', "\\\"");
            writeln!(dot, "  {name} [label=\"{text}\"];")?;
            node.inputs.iter().try_for_each(|&var| edge(dot, var, &name))?;
            for (part, inner) in node.primitive.graphs().iter().enumerate() {
                writeln!(dot, "  subgraph cluster_{name}_{part} {{\n  label=\"{text}: {part}\";")?;
                inner.write_dot(dot, &format!("{name}_{part}"))?;
                writeln!(dot, "  }}")?;
            }
        }
        for (index, &var) in self.outputs.iter().enumerate() {
            writeln!(dot, "  {scope}_o{index} [label=\"output {index}\", shape=ellipse];")?;
            edge(dot, var, &format!("{scope}_o{index}"))?;
        }
        Ok(())
    }
}

fn label(node: &Node) -> String {
    match node.primitive.rules().details() {
        Some(details) => format!("{}[{details}]", node.primitive),
        None => node.primitive.to_string(),
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_text(f, 0)
    }
}

//! Applies a saved policy to the observations in a NumPy file: `act POLICY SEEN.npy ACTIONS.npy`.

use keyfold::array::npy;
use keyfold::rl::Policy;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [policy, seen, actions] = &arguments[..] else {
        return Err("usage: act POLICY SEEN.npy ACTIONS.npy".into());
    };
    let policy = Policy::load(policy)?;
    Ok(npy::save(actions, &policy.act(&npy::load(seen)?))?)
}

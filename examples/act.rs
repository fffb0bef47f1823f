//! Applies a saved policy to the observations in a NumPy file: `act POLICY SEEN.npz ACTIONS.npy`.
//!
//! The arrays are named as an exported model's inputs. They are `[T, N, ...]`: one episode in each
//! of `N` environments.

use keyfold::array::npy;
use keyfold::prelude::*;
use keyfold::rl::{Player, Policy};

fn main() -> Result<(), keyfold::rl::Fault> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [policy, seen, actions] = &arguments[..] else {
        return Err("usage: act POLICY SEEN.npz ACTIONS.npy".into());
    };
    let (policy, mut arrays) = (Policy::load(policy)?, npy::load_npz(seen)?);
    let mask = arrays.remove("action_mask");
    let seen = match arrays.remove("observations") {
        Some(plain) => Observations::from(plain),
        None => Observations::dict(
            arrays.into_iter().map(|(name, part)| (name.replacen("observations.", "", 1), part)),
        ),
    };
    let seen = seen.with_mask(mask);
    let &[steps, envs] = policy.check(&seen)? else {
        return Err("the arrays must be [T, N, ...]".into());
    };

    let mut player = Player::new(policy);
    let act =
        |t: usize| player.act(tree::map(&seen, |part| part.get(t)), &Array::full([envs], t == 0));
    Ok(npy::save(actions, &Array::stack(&(0..steps).map(act).collect::<Vec<_>>(), 0))?)
}

"""A DQN agent in PyTorch, on keyfold's prioritised n-step buffer: `python torch_agent.py`."""

import copy

import gymnasium
import numpy as np
import torch

import keyfold

STEPS, WARMUP, BATCH = 40_000, 1_000, 128


def td_errors(
    online: torch.nn.Module, target: torch.nn.Module, sample: keyfold.Sample
) -> torch.Tensor:
    # `torch.tensor` copies, as it must: a sample's arrays are read-only.
    batch = {name: torch.tensor(array) for name, array in sample.batch.items()}
    with torch.no_grad():
        best = online(batch["next_observation"]).argmax(1, keepdim=True)
        later = target(batch["next_observation"]).gather(1, best)[:, 0]
    chosen = online(batch["observation"]).gather(1, batch["action"][:, None])[:, 0]
    return batch["reward"] + torch.tensor(sample.discounts) * later - chosen


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    env, key = gymnasium.make("keyfold/CartPole-v1"), keyfold.Key(0)
    observation, _ = env.reset(seed=0)
    example = {
        "observation": observation,
        "action": np.int64(0),
        "reward": 0.0,
        "next_observation": observation,
        "terminated": False,
        "truncated": False,
    }
    buffer = keyfold.ReplayBuffer(50_000, example, n_step=3, gamma=0.99, prioritized=True)

    layers = [torch.nn.Linear(4, 128), torch.nn.ReLU(), torch.nn.Linear(128, 128), torch.nn.ReLU()]
    online = torch.nn.Sequential(*layers, torch.nn.Linear(128, 2))
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-3)
    returns = [0.0]
    for step in range(1, STEPS + 1):
        explores, coin = keyfold.random.uniform(key.fresh(), 2) < [max(1 - step / 8_000, 0.02), 0.5]
        action = int(coin if explores else online(torch.tensor(observation)).argmax())
        next_observation, reward, terminated, truncated, _ = env.step(action)
        buffer.add(
            observation=observation,
            action=action,
            reward=reward,
            next_observation=next_observation,
            terminated=terminated,
            truncated=truncated,
        )
        observation = next_observation
        returns[-1] += float(reward)
        if terminated or truncated:
            observation, _ = env.reset()
            returns.append(0.0)

        if step > WARMUP and step % 4 == 0:
            buffer.set_beta(0.4 + 0.6 * step / STEPS)
            sample = buffer.sample(key.fresh(), BATCH)
            errors = td_errors(online, target, sample)
            optimizer.zero_grad()
            (torch.tensor(sample.weights) * errors.square()).mean().backward()
            optimizer.step()
            buffer.update_priorities(sample.handles, errors.detach().abs().numpy() + 1e-6)
        if step % 500 == 0:
            target.load_state_dict(online.state_dict())
        if step % 5_000 == 0:
            print(f"step {step}: mean return {np.mean(returns[-11:-1]):.0f}")


if __name__ == "__main__":
    main()

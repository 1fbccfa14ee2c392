// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {Place, Pool} from "../Types.sol";

/// @title A Fisher-Yates shuffle, one step a draw
/// @notice Everyone has one turn in each lap, and a draw's cost does not depend on the pool's size.
library Shuffle {
    function add(Pool storage pool, uint32 id) internal {
        pool.order.push(id);
        pool.places[id] = Place(uint32(pool.order.length), 0);
    }

    function remove(Pool storage pool, uint32 id) internal {
        uint256 index = pool.places[id].position - 1;
        if (index < pool.cursor) {
            _swap(pool, index, --pool.cursor);
            index = pool.cursor;
        }
        _swap(pool, index, pool.order.length - 1);
        pool.order.pop();
        delete pool.places[id];
    }

    /// @param busy Who cannot be drawn now. Zeros are ignored.
    /// @return id The drawn member, or 0 if all are busy.
    function draw(Pool storage pool, uint256 random, uint32[] memory busy)
        internal
        returns (uint32 id)
    {
        uint256 size = pool.order.length;
        uint256 cursor = pool.cursor;
        (bool found, uint256 index) = _probe(pool, cursor, size, random, busy);
        if (!found) {
            (found, index) = _probe(pool, 0, cursor, random, busy);
            if (!found) return 0;
            // Those still waiting are all busy, and so are few. The next lap makes up their turn.
            for (uint256 i = cursor; i < size; ++i) {
                ++pool.places[pool.order[i]].turnsOwed;
            }
            cursor = 0;
        }
        id = pool.order[index];
        if (pool.places[id].turnsOwed > 0) --pool.places[id].turnsOwed;
        else _swap(pool, index, cursor++);
        pool.cursor = cursor;
    }

    /// @dev Walks on from a random place in [from, to). It passes only busy members, so it stops
    /// within `busy.length + 1` steps.
    function _probe(
        Pool storage pool,
        uint256 from,
        uint256 to,
        uint256 random,
        uint32[] memory busy
    ) private view returns (bool found, uint256 index) {
        uint256 span = to - from;
        for (uint256 step = 0; step < span; ++step) {
            index = from + addmod(random, step, span);
            if (!_contains(busy, pool.order[index])) return (true, index);
        }
    }

    function _contains(uint32[] memory ids, uint32 id) private pure returns (bool) {
        for (uint256 i = 0; i < ids.length; ++i) {
            if (ids[i] == id) return true;
        }
        return false;
    }

    function _swap(Pool storage pool, uint256 i, uint256 j) private {
        if (i == j) return;
        (uint32 first, uint32 second) = (pool.order[i], pool.order[j]);
        (pool.order[i], pool.order[j]) = (second, first);
        pool.places[first].position = uint32(j + 1);
        pool.places[second].position = uint32(i + 1);
    }
}

// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {MAX_MEMBERS, State} from "contracts/Types.sol";
import {Shuffle} from "contracts/libraries/Shuffle.sol";
import {PlainPool} from "./support/PlainPool.sol";
import {vm} from "./support/Vm.sol";

contract ShuffleTest {
    State private s;
    PlainPool[3] private plain;

    /// forge-config: default.fuzz.runs = 16
    function test_three_packed_pools_behave_as_three_plain_ones(uint256 random) public {
        uint256 members = 3 + random % 12;
        for (uint256 pool = 0; pool < 3; ++pool) plain[pool] = new PlainPool();
        for (uint256 step = 0; step < 600; ++step) {
            random = uint256(keccak256(abi.encode(random)));
            _move(random % 3, uint32(1 + (random >> 8) % members), random >> 16);
        }
    }

    function test_the_last_places_of_the_largest_pool_work() public {
        (s.sizes[2], s.cursors[2]) = (uint16(MAX_MEMBERS - 3), uint16(MAX_MEMBERS - 3));
        uint32 top = type(uint32).max;
        for (uint32 i = 0; i < 3; ++i) Shuffle.add(s, 2, top - i);
        vm.assertEq(Shuffle.draw(s, 2, 2, new uint32[](0)), top - 2);
        Shuffle.remove(s, 2, top);
        vm.assertEq(Shuffle.draw(s, 2, 0, new uint32[](0)), top - 1);
        vm.assertEq(s.cursors[2], MAX_MEMBERS - 1);
    }

    function _move(uint256 pool, uint32 id, uint256 random) private {
        if (!plain[pool].has(id)) {
            plain[pool].add(id);
            Shuffle.add(s, pool, id);
        } else if (random % 4 == 0) {
            plain[pool].remove(id);
            Shuffle.remove(s, pool, id);
        } else {
            uint32[] memory busy = new uint32[](2);
            (busy[0], busy[1]) = (id, 1);
            random >>= 8;
            vm.assertEq(Shuffle.draw(s, pool, random, busy), plain[pool].draw(random, busy));
        }
        uint32[] memory order = plain[pool].members();
        vm.assertEq(s.sizes[pool], order.length);
        for (uint256 i = 0; i < order.length; ++i) vm.assertEq(Shuffle.idAt(s, pool, i), order[i]);
    }
}

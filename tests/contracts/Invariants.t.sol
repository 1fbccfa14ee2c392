// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {TaskFactory} from "contracts/TaskFactory.sol";
import {Handler} from "./support/Handler.sol";
import {vm} from "./support/Vm.sol";

contract InvariantsTest {
    struct Selectors {
        address target;
        bytes4[] selectors;
    }

    Handler private handler;

    function setUp() public {
        handler = new Handler(new TaskFactory());
    }

    /// @dev One function, since forge runs a campaign for each. The handler names each property.
    function invariant_debts_are_covered_and_honest_members_keep_their_stake() public view {
        handler.check();
    }

    function afterInvariant() public {
        handler.abandon();
        string memory path = vm.envOr("CENSUS_FILE", "");
        if (bytes(path).length == 0) return;
        string memory line = "";
        for (uint256 i = 0; i < handler.stateCount(); ++i) {
            string memory state = handler.states(i);
            line = string.concat(line, " ", state, "=", vm.toString(handler.reached(state)));
        }
        vm.writeLine(path, line);
    }

    function test_random_histories_reach_every_late_state() public {
        for (uint256 seed = 0; seed < 3000; ++seed) {
            handler.work(seed);
            handler.meddle(seed);
            handler.elapse(seed);
        }
        for (uint256 i = 0; i < handler.stateCount(); ++i) {
            vm.assertLe(1, handler.reached(handler.states(i)), handler.states(i));
        }
    }

    function targetContracts() public view returns (address[] memory targets) {
        targets = new address[](1);
        targets[0] = address(handler);
    }

    function targetSelectors() public view returns (Selectors[] memory targets) {
        bytes4[] memory moves = new bytes4[](3);
        (moves[0], moves[1]) = (Handler.work.selector, Handler.meddle.selector);
        moves[2] = Handler.elapse.selector;
        targets = new Selectors[](1);
        targets[0] = Selectors(address(handler), moves);
    }
}

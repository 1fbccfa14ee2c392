// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Task} from "contracts/Task.sol";
import {TaskFactory} from "contracts/TaskFactory.sol";
import {Application, Round, Terms, Ticket} from "contracts/Types.sol";
import {vm} from "./Vm.sol";

/// @dev A task and its funded parties. This contract holds the token's whole supply.
abstract contract Parties {
    address internal constant INITIATOR = address(0xA11CE);
    address internal constant SINK = address(0xDEAD);
    bytes32 internal constant SPEC = "spec";
    bytes32 internal constant TEST_SET = "test set";
    bytes32 internal constant TEST_SALT = "test salt";
    bytes32 internal constant TEST_SEAL = keccak256(abi.encode(TEST_SET, TEST_SALT));

    TaskFactory internal factory;
    Task internal task;
    Terms internal terms;

    function useOrdinaryTerms(IERC20 token) internal {
        delete terms;
        (terms.token, terms.sink, terms.spec, terms.firstModel) = (token, SINK, SPEC, "first");
        (terms.rounds, terms.quorum, terms.minMembers) = (2, 1, 2);
        (terms.trainTime, terms.revealTime, terms.judgeTime) = (100, 50, 200);
        (terms.joinTime, terms.lifetime) = (1000, 1_000_000);
        (terms.budget, terms.stake, terms.bond) = (1000, 10_000, 2000);
    }

    function create(uint16 members) internal {
        terms.maxMembers = members;
        fund(INITIATOR, address(factory), uint256(terms.budget) + terms.sealBond);
        vm.prank(INITIATOR);
        task = Task(factory.create(terms));
    }

    function join(uint32 id, bool trains, bool verifies) internal {
        fund(addressOf(id), address(task), terms.stake);
        vm.prank(addressOf(id));
        task.join(application(trains, verifies), new bytes32[](0));
    }

    function fund(address owner, address spender, uint256 amount) internal {
        SafeERC20.safeTransfer(terms.token, owner, amount);
        vm.prank(owner);
        SafeERC20.forceApprove(terms.token, spender, amount);
    }

    /// @dev Takes out all that can be had from an ended task, which must leave it empty.
    function drain(uint32 members) internal {
        for (uint32 counted = 0; counted < members; counted += 64) task.tally();
        for (uint32 id = 1; id <= members; ++id) collect(addressOf(id));
        collect(INITIATOR);
        collect(SINK);
        vm.assertEq(balance(address(task)), 0, "every token is withdrawn in the end");
    }

    function collect(address owner) internal {
        if (task.account(owner).owed > 0) task.withdraw(owner);
    }

    function balance(address owner) internal view returns (uint256) {
        return terms.token.balanceOf(owner);
    }

    function commitment(uint32 number, uint32 id, bytes32 cid, bytes32 salt)
        internal
        view
        returns (bytes32)
    {
        return keccak256(abi.encode(task, number, addressOf(id), cid, salt));
    }

    /// @dev Members join in this order, so these are the ids that the task gives them.
    function addressOf(uint32 id) internal pure returns (address) {
        return address(uint160(0x100000) + id);
    }

    function application(bool trains, bool verifies) internal pure returns (Application memory) {
        return Application("member", trains, verifies, SPEC, 0, 0, 0);
    }

    function ticketFor(Round memory round) internal pure returns (Ticket memory) {
        return Ticket(round.number, round.attempt, round.inputs);
    }
}

// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {ReentrancyGuard} from "@openzeppelin/contracts/utils/ReentrancyGuard.sol";
import {ITask} from "contracts/ITask.sol";
import "contracts/Types.sol";
import {Fixture} from "./support/Fixture.sol";
import {BlockingToken, CallbackToken, FeeToken, SilentToken} from "./support/Tokens.sol";
import {vm} from "./support/Vm.sol";

contract TokensTest is Fixture {
    function test_a_token_that_returns_no_value_pays_like_any_other() public {
        _runWith(new SilentToken());
        drain(2);
        vm.assertEq(balance(addressOf(1)), 11_000);
    }

    function test_a_token_that_takes_a_fee_is_refused_as_stake_and_as_budget() public {
        FeeToken token = new FeeToken();
        terms.token = IERC20(address(token));
        create(2);
        fund(addressOf(1), address(task), terms.stake);
        fund(INITIATOR, address(factory), terms.budget);
        token.startCharging();
        refused(1, ITask.ShortDeposit.selector).join(application(true, true), new bytes32[](0));
        vm.prank(INITIATOR);
        vm.expectRevert(abi.encodeWithSelector(ITask.ShortDeposit.selector, 1000, 990));
        factory.create(terms);
    }

    function test_a_blocked_holder_holds_up_nobody_else() public {
        BlockingToken token = new BlockingToken();
        _runWith(token);
        token.blockHolder(addressOf(1));
        refused(1, BlockingToken.Blocked.selector).withdraw(addressOf(1));
        task.withdraw(addressOf(2));
        vm.assertEq(balance(address(task)), owed(1));
        token.blockHolder(address(0));
        drain(2);
    }

    function test_a_callback_cannot_withdraw_twice() public {
        CallbackToken token = new CallbackToken();
        _runWith(token);
        token.callBackWith(abi.encodeCall(task.withdraw, addressOf(1)));
        task.withdraw(addressOf(1));
        _assertGuarded(token);
        vm.assertEq(balance(addressOf(1)), 11_000);
    }

    function test_a_callback_cannot_move_money_while_a_stake_comes_in() public {
        CallbackToken token = new CallbackToken();
        terms.token = IERC20(address(token));
        create(5);
        Application memory form = application(true, true);
        bytes[3] memory calls = [
            abi.encodeCall(task.join, (form, new bytes32[](0))),
            abi.encodeCall(task.withdraw, addressOf(1)),
            abi.encodeCall(task.sweep, ())
        ];
        for (uint32 id = 1; id <= 3; ++id) {
            fund(addressOf(id), address(task), terms.stake);
            token.callBackWith(calls[id - 1]);
            by(id).join(form, new bytes32[](0));
            _assertGuarded(token);
        }
    }

    function test_a_callback_cannot_end_a_task_before_it_opens() public {
        CallbackToken token = new CallbackToken();
        (terms.token, terms.maxMembers) = (IERC20(address(token)), 2);
        fund(INITIATOR, address(factory), terms.budget);
        token.callBackWith(abi.encodeCall(task.advance, Ticket(0, 0, 0)));
        vm.prank(INITIATOR);
        vm.expectPartialRevert(ITask.WrongPhase.selector);
        factory.create(terms);
    }

    function _runWith(SilentToken token) private {
        (terms.token, worth[1]) = (IERC20(address(token)), 1);
        begin(2);
        play(2);
    }

    function _assertGuarded(CallbackToken token) private view {
        vm.assertTrue(
            bytes4(token.refusal()) == ReentrancyGuard.ReentrancyGuardReentrantCall.selector
        );
    }
}
